unreliable = shared_module(
  'tensorplug_unreliable',
  'unreliable.c',
  name_prefix: '',
  dependencies: api_dep,
  include_directories: test_includes,
)

parallel_test = executable(
  'parallel_test',
  'stress_test.cc',
  cpp_args: '-DUNRELIABLE_PLUGIN="@0@"'.format(unreliable.full_path()),
  dependencies: harness_dep,
  override_options: ['optimization=0'],
)
test(
  'parallel',
  parallel_test,
  depends: [tested_plugins, unreliable],
  protocol: 'gtest',
  suite: 'plugins',
  timeout: 120,
)
