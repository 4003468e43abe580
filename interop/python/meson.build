# Gathers the binding's sources. tensorplug/meson.build then assembles the package.

wanted = get_option('python')
if wanted.disabled() or not python.found()
  subdir_done()
endif

python_dep = python.dependency(version: '>=3.10', required: false)
nanobind = run_command(
  python,
  '-c', 'import nanobind, os; print(os.path.dirname(nanobind.source_dir()))',
  check: false,
)
needs = 'the headers of Python 3.10 or newer (Debian: python3-dev) and `pip install nanobind`'
usable = python_dep.found() and nanobind.returncode() == 0
if not wanted.require(usable, error_message: 'it needs ' + needs).allowed()
  message('Skipping the Python package: it needs', needs)
  subdir_done()
endif

package_dir = python.get_install_dir() / 'tensorplug'
package_to_bin = run_command(relative_path, package_dir, bindir, check: true).stdout().strip()
package_to_lib = run_command(relative_path, package_dir, libdir, check: true).stdout().strip()
package_rpath = '$ORIGIN' / package_to_lib

# Not flags, so that a wheel and a plain build compile the other files alike.
build_facts = configuration_data()
build_facts.set_quoted('TP_VERSION', meson.project_version())
build_facts.set_quoted('TP_TOOL_PATH', package_to_bin / 'tensorplug')
configure_file(output: 'build_facts.h', configuration: build_facts)

# Flags rather than include_directories, which refuses a virtual environment inside the source tree.
nanobind_dir = nanobind.stdout().strip()
nanobind_dep = declare_dependency(
  compile_args: [
    '-isystem' + nanobind_dir / 'include',
    '-isystem' + nanobind_dir / 'ext/robin_map/include',
    '-fno-plt',
    '-fno-strict-aliasing',
    '-DNB_COMPACT_ASSERTIONS',
  ],
  dependencies: python_dep.as_system(),
)
libnanobind = static_library(
  'nanobind',
  nanobind_dir / 'src/nb_combined.cpp',
  cpp_args: ['-ffunction-sections', '-fdata-sections'],
  dependencies: nanobind_dep,
  gnu_symbol_visibility: 'inlineshidden',
  override_options: ['warning_level=0', 'optimization=2'],
)

# Of Abseil it uses only a header.
inlined_vector = dependency('absl_inlined_vector').partial_dependency(compile_args: true)
binding_sources = []
foreach folder : ['base', 'dlpack', 'ops', 'recording', 'tensor', 'plugin']
  subdir(folder)
endforeach
unity_recipes += {
  'binding': {
    'sources': binding_sources,
    'dependencies': [api_dep, inlined_vector, nanobind_dep],
    # About one folder, since the types of different folders give their slots the same names.
    'files_per_unit': 9,
  },
}
module_source = files('module.cc')
write_stub = files('write_stub.py')
