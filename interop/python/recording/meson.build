binding_sources += files(
  'callback.cc',
  'jitted.cc',
  'locator.cc',
  'nesting.cc',
  'program.cc',
  'signature.cc',
  'tape.cc',
  'variable.cc',
)
