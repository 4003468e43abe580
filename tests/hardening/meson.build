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

model_plugins = [tested_plugins, wrapper_plugins, ranged_plugin]
foreach kind : ['chip', 'compiler', 'copyonly', 'shim']
  model_plugins += fixtures[kind]
endforeach
failing_plugins = []
foreach kind, inner : {
  'chip': fixtures['chip'],
  'compiler': fixtures['compiler'],
  'copyonly': fixtures['copyonly'],
  'cpu': plugin_of['cpu'],
  'parallel': plugin_of['parallel'],
  'ranged': ranged_plugin,
  'rank': fixtures['compiler'],
  'sharded': plugin_of['sharded'],
}
  failing_plugins += shared_module(
    'tensorplug_failing_' + kind,
    'failing_plugin.cc',
    cpp_args: [
      '-DINNER_PLUGIN="@0@"'.format(inner.full_path()),
      '-DFAILING_KIND="failing_@0@"'.format(kind),
      '-DIS_RANK=@0@'.format(kind == 'rank'),
    ],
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
  timeout: 900,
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
