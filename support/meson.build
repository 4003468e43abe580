# Each library that uses this gets a hidden copy of its own, so they share no state.
support = static_library(
  'support',
  'accuracy.cc',
  'call_syntax.cc',
  'call_text.cc',
  'cpus.cc',
  'error_bounds.cc',
  'fork_count.cc',
  'host_math.cc',
  'ranks.cc',
  'thread_pool.cc',
  dependencies: [api_dep, dependency('threads')],
  gnu_symbol_visibility: 'inlineshidden',
  include_directories: include_directories('..'),
  pic: true,
)
support_dep = declare_dependency(
  dependencies: dependency('threads'),
  include_directories: include_directories('..'),
  link_with: support,
)
