foreach header : ['types.h', 'runtime.h', 'plugin.h', 'handles.hpp', 'runtime.hpp', 'plugin.hpp']
  configure_file(input: header, output: header, copy: true, install_dir: includedir / 'tensorplug')
endforeach
