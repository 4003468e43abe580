# The fixtures below call into the program, so it is linked with `export_dynamic`.
fault_injection_dep = declare_dependency(
  dependencies: [tensorplug_dep, dependency('dl'), dependency('threads')],
  include_directories: test_includes,
  link_whole: static_library(
    'fault_injection',
    'fault_injection.cc',
    cpp_args: ['-fno-sanitize=all', '-fno-omit-frame-pointer'],
    include_directories: test_includes,
  ),
)

model_plugins = [tested_plugins, fixtures['copyonly'], fixtures['compiler'], ranged_plugin]
failing_plugins = []
foreach kind, path : {
  'compiler': fixtures['compiler'].full_path(),
  'copyonly': fixtures['copyonly'].full_path(),
  'cpu': meson.project_build_root() / 'tensorplug_cpu.so',
  'parallel': meson.project_build_root() / 'tensorplug_parallel.so',
  'ranged': ranged_plugin.full_path(),
}
  failing_plugins += shared_module(
    'tensorplug_failing_' + kind,
    'failing_plugin.cc',
    cpp_args: ['-DINNER_PLUGIN="@0@"'.format(path), '-DFAILING_KIND="failing_@0@"'.format(kind)],
    dependencies: [api_dep, dependency('dl')],
    gnu_symbol_visibility: 'inlineshidden',
    include_directories: test_includes,
    name_prefix: '',
    override_options: ['optimization=0'],
  )
endforeach

model = static_library(
  'model',
  'model.cc',
  cpp_args: '-DTESTS_FOLDER="@0@"'.format(meson.project_build_root() / 'tests'),
  dependencies: api_dep,
  include_directories: test_includes,
  override_options: ['optimization=0'],
)
hardening_tests = {}
foreach name : ['failure_test', 'limits_test', 'soak']
  hardening_tests += {
    name: executable(
      name,
      name + '.cc',
      cpp_args: '-DSANITIZED=@0@'.format(sanitized),
      dependencies: [fault_injection_dep, name == 'soak' ? [] : harness_dep],
      export_dynamic: true,
      link_with: model,
      override_options: ['optimization=0'],
    ),
  }
endforeach

test(
  'failures',
  hardening_tests['failure_test'],
  depends: [model_plugins, failing_plugins],
  protocol: 'gtest',
  suite: 'hardening',
  timeout: 300,
)
test(
  'limits',
  hardening_tests['limits_test'],
  args: sanitized ? ['--gtest_filter=-Large*'] : [],
  depends: model_plugins,
  protocol: 'gtest',
  suite: 'hardening',
  timeout: 120,
)
test('soak', hardening_tests['soak'], args: '3', depends: model_plugins, suite: 'hardening')
