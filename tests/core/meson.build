core_test = executable(
  'core_test',
  ['dispatch_test.cc', 'fake_plugin.cc', 'kernel_test.cc', 'loader_test.cc', 'structs_test.cc'],
  cpp_args: '-DRELAY_PLUGIN="@0@"'.format(fixtures['relay'].full_path()),
  dependencies: [
    tensorplug_dep,
    dependency('dl'),
    dependency('gmock', main: true),
    dependency('threads'),
  ],
  include_directories: include_directories('../..'),
  override_options: ['optimization=0'],
)
test(
  'core',
  core_test,
  depends: [plugins, fixtures['relay']],
  protocol: 'gtest',
  suite: 'core',
  timeout: 120,
)

exit_test = executable(
  'exit_test',
  'exit_test.cc',
  dependencies: [tensorplug_dep, dependency('threads')],
)
test('exit', exit_test, depends: plugins, suite: 'core')
