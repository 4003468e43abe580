binding_sources += files(
  '../arguments.cc',
  '../indexing.cc',
  '../op_function.cc',
  '../operand.cc',
  '../operators.cc',
)
