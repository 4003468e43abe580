test_includes = include_directories('..')
sanitized = get_option('b_sanitize') != 'none'
# A build with sanitizers makes only the plugins that its tests name.
tested_plugins = [lapack_module, demo_plugins]
wrapper_plugins = [plugin_of['sharded'], plugin_of['verify']]  # For hardening/ and fuzz/.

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

# What the Python tests need of a sanitized build. It cannot write the stubs, which takes an import.
alias_target('sanitized-python', python_modules, torch_modules, example_plugins['minimal'])
