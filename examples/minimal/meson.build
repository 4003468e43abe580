project(
  'tensorplug_minimal',
  'c',
  version: '0.1.0',
  meson_version: '>=1.0.0',
  default_options: ['buildtype=release', 'c_std=c11'],
)

# A plugin takes tensorplug's headers and never links to it.
tensorplug = dependency('tensorplug', method: 'pkg-config', required: false)
if tensorplug.found()
  headers = tensorplug.partial_dependency(compile_args: true, includes: true)
else
  cflags = run_command(find_program('tensorplug'), 'config', '--cflags', check: true)
  headers = declare_dependency(compile_args: cflags.stdout().strip())
endif

# It installs as the Python package that the entry point in pyproject.toml names.
python = import('python').find_installation(pure: false)

shared_module(
  'tensorplug_minimal',
  'minimal.c',
  name_prefix: '',
  dependencies: headers,
  gnu_symbol_visibility: 'hidden',
  install: true,
  install_dir: python.get_install_dir() / 'tensorplug_minimal_plugin',
)
