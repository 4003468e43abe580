binding_sources += files(
  '../gradients/bind.cc',
  '../programs/bind.cc',
  '../programs/jitted.cc',
  '../programs/matcher.cc',
  '../programs/program.cc',
  '../programs/variable.cc',
)
