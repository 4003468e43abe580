wayward = shared_module(
  'tensorplug_wayward',
  'wayward.c',
  name_prefix: '',
  dependencies: api_dep,
  include_directories: include_directories('../..'),
)

parallel_test = executable(
  'parallel_test',
  'stress_test.cc',
  cpp_args: '-DWAYWARD_PLUGIN="@0@"'.format(wayward.full_path()),
  dependencies: [tensorplug_dep, dependency('gmock', main: true), dependency('threads')],
  override_options: ['optimization=0'],
)
test(
  'parallel',
  parallel_test,
  depends: [plugins, wayward],
  protocol: 'gtest',
  suite: 'core',
  timeout: 120,
)
