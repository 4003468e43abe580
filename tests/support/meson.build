test(
  'support',
  executable(
    'support_test',
    ['cpus_test.cc', 'thread_pool_test.cc'],
    dependencies: [support_dep, dependency('gtest', main: true)],
    override_options: ['optimization=0'],
  ),
  protocol: 'gtest',
  suite: 'support',
)
