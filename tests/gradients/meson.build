test(
  'gradients',
  executable(
    'gradient_test',
    'gradient_test.cc',
    dependencies: [tensorplug_dep, dependency('gmock', main: true)],
    override_options: ['optimization=0'],
  ),
  depends: plugins,
  protocol: 'gtest',
  suite: 'core',
  timeout: 120,
)
test(
  'gradients-c',
  executable('gradient_c_test', 'gradient_test.c', dependencies: tensorplug_dep),
  depends: plugins,
  suite: 'core',
)
