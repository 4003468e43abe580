# `tensorplug new` writes examples/minimal under another name.
template_files = []
foreach name : ['README.md', 'meson.build', 'minimal.c', 'pyproject.toml']
  text = import('fs').read('../examples/minimal' / name)
  template_files += '{"@0@", R"template(@1@)template"}'.format(name, text)
endforeach
configure_file(
  input: 'template.h.in',
  output: 'template.h',
  configuration: {'FILES': ',\n'.join(template_files)},
)

cli = executable(
  'tensorplug',
  files('bench.cc', 'bench_cases.cc', 'check.cc', 'config.cc', 'devices.cc', 'main.cc', 'new.cc', 'profile.cc'),
  cpp_args: [
    '-DTENSORPLUG_VERSION="@0@"'.format(meson.project_version()),
    '-DTENSORPLUG_LIB_TO_INCLUDE="@0@"'.format(lib_to_include),
  ],
  include_directories: include_directories('..'),
  dependencies: [support_dep, tensorplug_dep, dependency('dl'), dependency('fmt')],
  install: true,
  install_dir: bindir,
  install_rpath: bin_rpath,
)
