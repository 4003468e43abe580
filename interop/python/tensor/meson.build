binding_sources += files(
  'codec.cc',
  'from_values.cc',
  'movement.cc',
  'to_values.cc',
  'type.cc',
)
