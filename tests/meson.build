test_includes = include_directories('..')
sanitized = get_option('b_sanitize') != 'none'
# The C++ tests open no other devices, so a build with sanitizers needs no other plugins.
tested_plugins = [lapack_module, demo_plugins]

subdir('fixtures')
subdir('harness')
subdir('support')
subdir('core')
subdir('plugins/parallel')
subdir('plugins/tpu')
subdir('interop/dlpack')
subdir('examples')
subdir('faults')
subdir('hardening')
# The fuzz targets are not meant to find races.
if get_option('b_sanitize') != 'thread'
  subdir('fuzz')
endif
subdir('abi')
