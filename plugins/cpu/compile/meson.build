cpu_sources += files(
  'addends.cc',
  'executable.cc',
  'fusion.cc',
  'graph.cc',
  'loop.cc',
  'operand.cc',
  'plan.cc',
  'steps.cc',
  'text.cc',
  'weights.cc',
)
