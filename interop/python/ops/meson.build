binding_sources += files(
  'arguments.cc',
  'function.cc',
  'indexing.cc',
  'operand.cc',
  'operators.cc',
  'run.cc',
  'scopes.cc',
)
