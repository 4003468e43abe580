cli = executable(
  'tensorplug',
  files('config.cc', 'devices.cc', 'main.cc'),
  cpp_args: [
    '-DTENSORPLUG_VERSION="@0@"'.format(meson.project_version()),
    '-DTENSORPLUG_LIB_TO_INCLUDE="@0@"'.format(lib_to_include),
  ],
  include_directories: include_directories('..'),
  dependencies: [tensorplug_dep, dependency('dl'), dependency('fmt')],
  install: true,
  install_dir: bindir,
  install_rpath: bin_rpath,
)
