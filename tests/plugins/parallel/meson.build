wayward = shared_module(
  'tensorplug_wayward',
  'wayward.c',
  name_prefix: '',
  dependencies: api_dep,
  include_directories: test_includes,
)

parallel_test = executable(
  'parallel_test',
  'stress_test.cc',
  cpp_args: '-DWAYWARD_PLUGIN="@0@"'.format(wayward.full_path()),
  dependencies: gmock_deps,
  override_options: ['optimization=0'],
)
test(
  'parallel',
  parallel_test,
  depends: [plugins, wayward],
  protocol: 'gtest',
  suite: 'plugins',
  timeout: 120,
)
