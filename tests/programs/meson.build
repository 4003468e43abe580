programs_test = executable(
  'programs_test',
  ['jit_test.cc', 'variable_test.cc', '../core/fake_plugin.cc'],
  cpp_args: [
    '-DCOMPILER_PLUGIN="@0@"'.format(compiler_fixture.full_path()),
    '-DRELAY_PLUGIN="@0@"'.format(fixtures['relay'].full_path()),
  ],
  dependencies: [
    tensorplug_dep,
    dependency('dl'),
    dependency('gmock', main: true),
    dependency('threads'),
  ],
  include_directories: include_directories('../..'),
  override_options: ['optimization=0'],
)
# It shares the fake plugins' folder with the test `core`.
test(
  'programs',
  programs_test,
  depends: [plugins, fixtures['relay'], compiler_fixture],
  is_parallel: false,
  protocol: 'gtest',
  suite: 'core',
  timeout: 120,
)
