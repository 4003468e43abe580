# tests/plugins/tpu/test_tpu.py loads it in place of libtpu.
shared_module(
  'pjrt_double',
  'pjrt_double.cc',
  name_prefix: '',
  include_directories: test_includes,
)
