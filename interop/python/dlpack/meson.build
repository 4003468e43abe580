binding_sources += files(
  '../buffer.cc',
  '../dlpack_export.cc',
  '../dlpack_import.cc',
)
