test_includes = include_directories('..')
gmock_deps = [tensorplug_dep, dependency('dl'), dependency('gmock', main: true), dependency('threads')]

subdir('fixtures')
subdir('harness')
subdir('core')
subdir('plugins/parallel')
subdir('plugins/tpu')
subdir('interop/dlpack')
subdir('examples')
subdir('faults')
subdir('hardening')
subdir('fuzz')
subdir('abi')
