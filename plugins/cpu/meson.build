cpu_deps = [
  api_dep,
  support_dep,
  dependency('dl'),
  dependency('libhwy', version: '>=1.0.3'),
  dependency('libhwy-contrib'),
]

# None of these changes a value: they keep products from being fused behind our
# back, and let the compiler ignore errno and floating-point traps.
cpu_args = ['-ffp-contract=off', '-fno-math-errno', '-fno-trapping-math']

# Highway marks its NEON functions as needing the crypto extension, and GCC refuses to inline them
# into code without that mark, such as std::array's constructor. The flag marks all code. It adds
# no instruction, since the compiler uses that extension only where the source asks for it.
if host_machine.cpu_family() == 'aarch64' and cpp.get_define('__ARM_FEATURE_CRYPTO') == ''
  cpu_args += '-march=armv8-a+crypto'
endif

unity_recipes += {
  'cpu': {
    'sources': files(
      'compile/addends.cc',
      'compile/duplicates.cc',
      'compile/executable.cc',
      'compile/fusion.cc',
      'compile/graph.cc',
      'compile/in_place.cc',
      'compile/liveness.cc',
      'compile/loop.cc',
      'compile/lowering.cc',
      'compile/operand.cc',
      'compile/plan.cc',
      'compile/plan_prefetcher.cc',
      'compile/steps.cc',
      'compile/text.cc',
      'compile/weight_cache.cc',
      'compile/weights.cc',
      'compile/writes.cc',
      'device/allocator.cc',
      'device/lines.cc',
      'device/staging.cc',
      'device/view.cc',
      'gemm/gemm.cc',
      'gemm/panels.cc',
      'kernels/along_axis.cc',
      'kernels/argmax.cc',
      'kernels/attention.cc',
      'kernels/conv.cc',
      'kernels/copy.cc',
      'kernels/creation.cc',
      'kernels/dots.cc',
      'kernels/elementwise.cc',
      'kernels/extensions/fft.cc',
      'kernels/extensions/lapack.cc',
      'kernels/extensions/linalg.cc',
      'kernels/extensions/stack.cc',
      'kernels/half_matmul.cc',
      'kernels/indexing.cc',
      'kernels/integer_matmul.cc',
      'kernels/kernel.cc',
      'kernels/matmul.cc',
      'kernels/nonzero.cc',
      'kernels/norms.cc',
      'kernels/pad.cc',
      'kernels/pool.cc',
      'kernels/products.cc',
      'kernels/quantized_matmul.cc',
      'kernels/random.cc',
      'kernels/ranges.cc',
      'kernels/reduce.cc',
      'kernels/scan.cc',
      'kernels/searchsorted.cc',
      'kernels/sorting.cc',
      'kernels/word_matmul.cc',
      'windows/geometry.cc',
      'windows/sweep.cc',
      'windows/tables.cc',
    ),
    'cpp_args': cpu_args + ['-fopenmp-simd'],
    'dependencies': cpu_deps,
    'files_per_unit': 17,
  },
  # The reference that vector code is checked against must hold none itself.
  'cpu_scalar': {
    'sources': files(
      'simd/scalar/complex_loops.cc',
      'simd/scalar/gemm.cc',
      'simd/scalar/loops.cc',
      'simd/scalar/windows.cc',
    ),
    'cpp_args': cpu_args + ['-fno-tree-vectorize', '-fno-tree-slp-vectorize'],
    'dependencies': api_dep,
  },
}

# Its loops are long chains of dependent steps, which GCC interleaves only if
# asked to. Its second model of register pressure interleaves more of them.
cpu_math = static_library(
  'cpu_math',
  'simd/vector/functions.cc',
  'simd/vector/norms.cc',
  cpp_args: cpu_args + ['-fopenmp-simd'] + (
    cpp.get_id() == 'gcc' ? [
      '-fschedule-insns',
      '-fsched-pressure',
      '--param=sched-pressure-algorithm=2',
    ] : []
  ),
  dependencies: cpu_deps,
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
)

# OpenBLAS comes first, or LAPACKE would call whichever library the system names
# for LAPACK, and the reference one takes ten times as long.
lapack_recipe = {
  'sources': files('kernels/extensions/lapack_link.c'),
  'dependencies': [dependency('openblas'), dependency('lapacke')],
  'link_args': '-Wl,--no-as-needed',
}

plugin_recipes += {
  'cpu': {
    # Highway must see each vector file alone.
    'sources': files(
      'plugin.cc',
      'simd/vector/casts.cc',
      'simd/vector/complex.cc',
      'simd/vector/dots.cc',
      'simd/vector/elementwise.cc',
      'simd/vector/folds.cc',
      'simd/vector/fourier.cc',
      'simd/vector/gemm.cc',
      'simd/vector/half_gemm.cc',
      'simd/vector/integer_arithmetic.cc',
      'simd/vector/integer_gemm.cc',
      'simd/vector/loops.cc',
      'simd/vector/quantized_gemm.cc',
      'simd/vector/random.cc',
      'simd/vector/sorting.cc',
      'simd/vector/windows.cc',
      'simd/vector/word_gemm.cc',
    ),
    'cpp_args': cpu_args + ['-fopenmp-simd'],
    'dependencies': cpu_deps,
    'link_with': cpu_math,
    'unity': ['cpu', 'cpu_scalar'],
  },
}
