# What every GoogleTest program links, with its main function.
harness_deps = [tensorplug_dep, dependency('dl'), dependency('gmock'), dependency('threads')]
harness_dep = declare_dependency(
  dependencies: harness_deps,
  include_directories: test_includes,
  link_with: static_library(
    'harness',
    ['fake_plugin.cc', 'fallback_guard.cc'],
    cpp_args: '-DSHIM_PLUGIN="@0@"'.format(fixtures['shim'].full_path()),
    dependencies: harness_deps,
    include_directories: test_includes,
    override_options: ['optimization=0'],
  ),
)

executable(
  'fallback_guard_cases',
  'fallback_guard_cases.cc',
  dependencies: harness_dep,
  override_options: ['optimization=0'],
)
