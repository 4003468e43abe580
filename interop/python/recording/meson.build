binding_sources += files(
  'callback.cc',
  'jitted.cc',
  'matcher.cc',
  'program.cc',
  'tape.cc',
  'variable.cc',
)
