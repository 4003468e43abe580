project(
  'tensorplug',
  version: '1.1.0',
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

# Sources that are compiled several files at a time: `name: {'sources': ..., 'dependencies': ...}`.
unity_recipes = {
  'core': {'sources': core_sources, 'cpp_args': core_args, 'dependencies': core_deps},
}
# The plugins, in the same form. `unity` names the recipes above that one is linked with.
plugin_recipes = {}
subdir('plugins/cpu')
subdir('plugins/parallel')
subdir('plugins/tpu')
subdir('plugins/verify')
subdir('interop/python')
subdir('packaging/unity')

# The library finds plugins beside itself, so both are built in this folder.
libtensorplug = shared_library(
  'tensorplug',
  dependencies: core_deps,
  link_whole: unity['core'],
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'core/exports.map',
  link_depends: 'core/exports.map',
  soversion: '1',
  install: true,
  install_dir: libdir,
)
tensorplug_dep = declare_dependency(dependencies: api_dep, link_with: libtensorplug)

plugin_link_args = ['-Wl,--version-script=' + meson.current_source_dir() / 'plugins/exports.map']
if get_option('b_lundef')  # Meson leaves modules out of that option.
  plugin_link_args += '-Wl,--no-undefined'
endif
lapack_module = shared_module(
  'tensorplug-lapack',
  kwargs: lapack_recipe,
  install: true,
  install_dir: libdir,
)
plugins = [lapack_module]
plugin_of = {}
foreach kind, recipe : plugin_recipes
  parts = []
  foreach name : recipe['unity']
    parts += unity[name]
  endforeach
  plugin = shared_module(
    'tensorplug_' + kind,
    recipe['sources'],
    cpp_args: recipe.get('cpp_args', []),
    dependencies: recipe['dependencies'],
    link_with: recipe.get('link_with', []),
    link_whole: parts,
    name_prefix: '',
    gnu_symbol_visibility: 'inlineshidden',
    link_args: plugin_link_args,
    link_depends: 'plugins/exports.map',
    install: true,
    install_dir: libdir,
  )
  plugins += plugin
  plugin_of += {kind: plugin}
endforeach
demo_plugins = [plugin_of['cpu'], plugin_of['parallel']]

subdir('tests/conformance')
subdir('tools')
python_modules = []
python_package = []
torch_modules = []
if unity.has_key('binding')
  subdir('interop/python/tensorplug')
  subdir('interop/torch')
  subdir('interop/frontend')
endif
alias_target('demo', libtensorplug, demo_plugins, python_modules)
alias_target('product', libtensorplug, plugins, cli, check_tool, python_package, torch_modules)
if not get_option('wheel')
  subdir('examples')
  subdir('bench')
endif
if get_option('tests')
  subdir('tests')
endif
