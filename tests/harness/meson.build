fake_plugin = static_library(
  'fake_plugin',
  'fake_plugin.cc',
  cpp_args: '-DSHIM_PLUGIN="@0@"'.format(fixtures['shim'].full_path()),
  dependencies: api_dep,
  include_directories: test_includes,
  override_options: ['optimization=0'],
)
