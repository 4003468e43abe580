binding_sources += files(
  'context.cc',
  'device.cc',
  'dtype.cc',
  'errors.cc',
  'invoke.cc',
  'open_tapes.cc',
  'parameters.cc',
  'tensor.cc',
  'type_parts.cc',
)
