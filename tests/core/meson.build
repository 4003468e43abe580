foreach layer, sources : {
  'abi': ['abi/structs_test.cc'],
  'autodiff': ['autodiff/gradient_test.cc'],
  'device': ['device/lifetime_test.cc', 'device/loader_test.cc', 'device/spec_test.cc'],
  'execute': [
    'execute/collective_hook_test.cc',
    'execute/dispatch_test.cc',
    'execute/kernel_test.cc',
    'execute/route_test.cc',
    'execute/view_lifetime_test.cc',
  ],
  'ops': ['ops/registration_test.cc', 'ops/table_test.cc'],
  'program': ['program/cache_test.cc', 'program/jit_test.cc', 'program/variable_test.cc'],
}
  test(
    layer,
    executable(
      layer + '_test',
      sources,
      cpp_args: '-DCOMPILER_PLUGIN="@0@"'.format(fixtures['compiler'].full_path()),
      dependencies: harness_dep,
      override_options: ['optimization=0'],
    ),
    depends: [tested_plugins, fixtures['compiler'], fixtures['shim']],
    protocol: 'gtest',
    suite: 'core',
    timeout: 120,
  )
endforeach

# No op of the table uses all that a row can say, so this adds some inside a copy of the core.
test(
  'rows',
  executable(
    'rows_test',
    'ops/rows_test.cc',
    dependencies: [core_deps, dependency('gmock', main: true)],
    include_directories: test_includes,
    link_whole: unity['core'],
    override_options: ['optimization=0'],
  ),
  depends: plugins,
  env: {'TENSORPLUG_PATH': meson.project_build_root()},
  protocol: 'gtest',
  suite: 'core',
)

# These have a main function of their own.
foreach name, source : {'exit': 'device/exit_test.cc', 'gradient_c': 'autodiff/gradient_test.c'}
  test(
    name,
    executable(name + '_test', source, dependencies: [tensorplug_dep, dependency('threads')]),
    depends: tested_plugins,
    suite: 'core',
  )
endforeach
