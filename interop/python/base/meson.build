binding_sources += files(
  '../call.cc',
  '../device.cc',
  '../dtype.cc',
  '../errors.cc',
  '../parameters.cc',
  '../recording.cc',
  '../tensor.cc',
)
