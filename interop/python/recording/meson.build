binding_sources += files(
  'callback.cc',
  'jitted.cc',
  'nesting.cc',
  'program.cc',
  'signature.cc',
  'tape.cc',
  'variable.cc',
)
