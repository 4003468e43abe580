cpp = meson.get_compiler('cpp')
# Debian's gemmi-dev and liblapacke-dev. LAPACKE is loaded at its first use, not linked.
foreach header : ['gemmi/third_party/pocketfft_hdronly.h', 'lapacke.h']
  cpp.has_header(header, required: true)
endforeach

cpu_deps += dependency('dl')
cpu_sources += files('extensions.cc', 'fft.cc', 'lapack.cc', 'linalg.cc', 'stack.cc')
