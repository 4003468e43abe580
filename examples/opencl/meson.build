project(
  'tensorplug_opencl',
  'cpp',
  meson_version: '>=1.0.0',
  default_options: ['buildtype=release', 'cpp_std=c++20'],
)

# A plugin takes tensorplug's headers and never links to it.
tensorplug = dependency('tensorplug', method: 'pkg-config', required: false)
if tensorplug.found()
  headers = tensorplug.partial_dependency(compile_args: true, includes: true)
else
  cflags = run_command(find_program('tensorplug'), 'config', '--cflags', check: true)
  headers = declare_dependency(compile_args: cflags.stdout().strip())
endif

shared_module(
  'tensorplug_opencl',
  ['exit.cc', 'kernels.cc', 'plugin.cc', 'program.cc', 'queue.cc'],
  name_prefix: '',
  dependencies: [headers, dependency('OpenCL')],
  gnu_symbol_visibility: 'inlineshidden',
)
