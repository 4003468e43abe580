# The folders here are projects of their own, built against an installation.
libm = cc.find_library('m', required: false)
foreach name, source : {'demo-c': 'demo.c', 'demo-cpp': 'demo.cc'}
  demo = executable(name, source, dependencies: [tensorplug_dep, libm])
  test(name, demo, depends: demo_plugins, suite: 'examples')
endforeach
