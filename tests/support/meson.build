test(
  'support',
  executable(
    'support_test',
    ['cpus_test.cc', 'thread_pool_test.cc'],
    dependencies: [support_dep, dependency('gtest', main: true)],
  ),
  protocol: 'gtest',
  suite: 'support',
)
