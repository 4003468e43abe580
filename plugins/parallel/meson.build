composite_deps = [api_dep, dependency('threads')]
composite = static_library(
  'composite',
  'collectives.cc',
  'components.cc',
  'composite.cc',
  'huddle.cc',
  'mesh.cc',
  'program.cc',
  'scope.cc',
  'watchdog.cc',
  'workers.cc',
  dependencies: composite_deps,
  gnu_symbol_visibility: 'inlineshidden',
  include_directories: include_directories('../..'),
  pic: true,
)

plugin_recipes += {
  'parallel': {
    'sources': files('parallel.cc'),
    'dependencies': composite_deps,
    'link_with': composite,
  },
}
