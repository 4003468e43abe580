fake_plugin = static_library(
  'fake_plugin',
  'fake_plugin.cc',
  cpp_args: '-DRELAY_PLUGIN="@0@"'.format(fixtures['relay'].full_path()),
  dependencies: api_dep,
  include_directories: test_includes,
  override_options: ['optimization=0'],
)
