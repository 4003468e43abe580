binding_sources += files(
  'buffer.cc',
  'exchange_table.cc',
  'export.cc',
  'from_dlpack.cc',
  'import.cc',
  'protocol.cc',
)
