cpu_deps = [
  api_dep,
  support_dep,
  dependency('libhwy', version: '>=1.0.3'),
  dependency('libhwy-contrib'),
]
cpu_includes = include_directories('../..')

# None of these changes a value: they keep products from being fused behind our
# back, and let the compiler ignore errno and floating-point traps.
cpu_args = ['-ffp-contract=off', '-fno-math-errno', '-fno-trapping-math']

# The reference that vector code is checked against must hold none itself.
cpu_scalar = static_library(
  'cpu_scalar',
  'complex_loops.cc',
  'gemm_scalar.cc',
  'scalar_loops.cc',
  cpp_args: cpu_args + ['-fno-tree-vectorize', '-fno-tree-slp-vectorize'],
  dependencies: api_dep,
  include_directories: cpu_includes,
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
)

# Its loops are long chains of dependent steps, which GCC interleaves only if
# asked to.
cpu_math = static_library(
  'cpu_math',
  'vector_math.cc',
  cpp_args: cpu_args + ['-fopenmp-simd'] + (
    meson.get_compiler('cpp').get_id() == 'gcc' ? ['-fschedule-insns', '-fsched-pressure'] : []
  ),
  dependencies: cpu_deps,
  include_directories: cpu_includes,
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
)

cpu_sources = files(
  'allocator.cc',
  'attention.cc',
  'copy.cc',
  'elementwise.cc',
  'gemm.cc',
  'gemm_panels.cc',
  'indexing.cc',
  'kernel.cc',
  'matmul.cc',
  'nn.cc',
  'plugin.cc',
  'reduce.cc',
  'scan.cc',
  'search.cc',
  'sorting.cc',
  'staging.cc',
  'vector_folds.cc',
  'vector_loops.cc',
  'vector_matrix.cc',
  'view.cc',
)
subdir('compile')
subdir('extensions')

plugin_recipes += {
  'cpu': {
    'sources': cpu_sources,
    'cpp_args': cpu_args + ['-fopenmp-simd'],
    'dependencies': cpu_deps,
    'include_directories': cpu_includes,
    'link_with': [cpu_math, cpu_scalar],
  },
}
