core_sources += files(
  'adjoint.cc',
  'collective.cc',
  'creation.cc',
  'elementwise.cc',
  'expr.cc',
  'indexing.cc',
  'linear_algebra.cc',
  'manipulation.cc',
  'nn.cc',
  'random.cc',
  'reduction.cc',
  'registered.cc',
  'rules.cc',
  'signature.cc',
  'table.cc',
)
subdir('extensions')
