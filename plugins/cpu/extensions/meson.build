cpu_deps += dependency('dl')
cpu_sources += files('extensions.cc', 'fft.cc', 'lapack.cc', 'linalg.cc', 'stack.cc')

lapack_recipe = {
  'sources': files('lapack_link.c'),
  'dependencies': dependency('lapacke'),
  'link_args': '-Wl,--no-as-needed',
}
