binding_sources += files(
  '../composite.cc',
  '../values.cc',
)
