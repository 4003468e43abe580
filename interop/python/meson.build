python_package = []

wanted = get_option('python')
wanted = wanted.require(python.found(), error_message: 'no Python interpreter was found')
if not wanted.allowed()
  subdir_done()
endif

python_dep = python.dependency(version: '>=3.10', required: wanted)
nanobind = run_command(
  python,
  '-c', 'import nanobind, os; print(os.path.dirname(nanobind.source_dir()))',
  check: false,
)
wanted = wanted.require(
  python_dep.found() and nanobind.returncode() == 0,
  error_message: 'it needs the headers of Python 3.10 or newer and `pip install nanobind`',
)
if not wanted.allowed()
  message('Skipping the Python package: it needs the headers of Python and nanobind')
  subdir_done()
endif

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

binding_includes = include_directories('../..')
binding_sources = files(
  'arguments.cc',
  'buffer.cc',
  'call.cc',
  'composite.cc',
  'device.cc',
  'dlpack_export.cc',
  'dlpack_import.cc',
  'dtype.cc',
  'errors.cc',
  'indexing.cc',
  'module.cc',
  'op_function.cc',
  'operand.cc',
  'operators.cc',
  'parameters.cc',
  'recording.cc',
  'tensor.cc',
  'values.cc',
)
subdir('gradients')
subdir('programs')
write_stub = files('write_stub.py')

subdir('tensorplug')
