# What the benchmarks call through ctypes, for this very machine.
shared_module(
  'bench_loops',
  'add_from_c.c',
  'limits.c',
  c_args: cc.get_supported_arguments('-march=native', '-ffp-contract=fast'),
  dependencies: tensorplug_dep,
  name_prefix: '',
)

# Built on request, as `ninja bench/matmul_libraries`. On Debian it needs
# libopenblas-dev, libblis-dev, libdnnl-dev and libxsmm-dev.
matmul_libraries = [
  dependency('libxsmm', required: false, include_type: 'system'),
  dependency('openblas', required: false, include_type: 'system'),
  meson.get_compiler('cpp').find_library('dnnl', required: false),
  dependency('openmp', required: false),
  dependency('dl', required: false),
]
all_found = true
foreach library : matmul_libraries
  all_found = all_found and library.found()
endforeach
if all_found
  executable(
    'matmul_libraries',
    'matmul_libraries.cc',
    dependencies: [tensorplug_dep, matmul_libraries],
    build_by_default: false,
  )
endif
