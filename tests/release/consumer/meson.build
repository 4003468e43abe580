project('consumer', 'c')

tensorplug = dependency('tensorplug')
libm = meson.get_compiler('c').find_library('m')
executable('demo', 'demo.c', dependencies: [tensorplug, libm])
