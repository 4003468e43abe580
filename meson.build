project(
  'tensorplug',
  version: '1.0.0',
  meson_version: '>=1.0.0',
  default_options: [
    'b_ndebug=if-release',
    'buildtype=release',
    'c_std=c11',
    'cpp_std=c++20',
    'libdir=lib',
    'warning_level=2',
  ],
)

python = import('python').find_installation(pure: false, required: false)
subdir('packaging')

# Hook tables name only the fields that they set, and hooks use only some arguments.
add_project_arguments('-Wno-missing-field-initializers', language: ['c', 'cpp'])
add_project_arguments('-Wno-unused-parameter', language: 'c')

subdir('api')
subdir('support')
subdir('interop/dlpack')
subdir('core')

# The library finds plugins beside itself, so both are built in this folder.
libtensorplug = shared_library(
  'tensorplug',
  core_sources,
  dependencies: core_deps,
  gnu_symbol_visibility: 'inlineshidden',
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'core/exports.map',
  link_depends: 'core/exports.map',
  soversion: '1',
  install: true,
  install_dir: libdir,
)
tensorplug_dep = declare_dependency(dependencies: api_dep, link_with: libtensorplug)

# Each folder adds `kind: {'sources': ..., 'dependencies': ...}`.
plugin_recipes = {}
subdir('plugins/cpu')
subdir('plugins/parallel')
subdir('plugins/tpu')

plugin_link_args = ['-Wl,--version-script=' + meson.current_source_dir() / 'plugins/exports.map']
if get_option('b_lundef')  # Meson leaves modules out of that option.
  plugin_link_args += '-Wl,--no-undefined'
endif
plugins = [
  shared_module('tensorplug-lapack', kwargs: lapack_recipe, install: true, install_dir: libdir),
]
foreach kind, recipe : plugin_recipes
  plugins += shared_module(
    'tensorplug_' + kind,
    kwargs: recipe,
    name_prefix: '',
    gnu_symbol_visibility: 'inlineshidden',
    link_args: plugin_link_args,
    link_depends: 'plugins/exports.map',
    install: true,
    install_dir: libdir,
  )
endforeach

subdir('tests/conformance')
subdir('tools')
subdir('interop/python')
alias_target('product', libtensorplug, plugins, cli, check_tool, python_package)
if not get_option('wheel')
  subdir('examples')
  subdir('bench')
endif
if get_option('tests')
  subdir('tests')
endif
