foreach header : [
  'types.h',
  'program.h',
  'runtime.h',
  'plugin.h',
  'handles.hpp',
  'runtime.hpp',
  'plugin.hpp',
  'jit.hpp',
  'gradient.hpp',
]
  configure_file(input: header, output: header, copy: true, install_dir: includedir / 'tensorplug')
endforeach
