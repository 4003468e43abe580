# The tests load it in place of libtpu, XLA's CUDA library and NVIDIA's driver.
shared_module(
  'pjrt_double',
  files('double/driver.cc', 'double/library.cc', 'double/streams.cc'),
  dependencies: [api_dep, dependency('threads')],
  name_prefix: '',
  include_directories: test_includes,
)
