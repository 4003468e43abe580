composite_deps = [api_dep, support_dep]
composite = static_library(
  'composite',
  'accumulator.cc',
  'collectives.cc',
  'components.cc',
  'composite.cc',
  'huddle.cc',
  'mesh.cc',
  'program.cc',
  'scope.cc',
  'watchdog.cc',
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

mpi = dependency('mpi', language: 'c', required: false)
if mpi.found()
  plugin_recipes += {
    'mpi': {
      'sources': files('mpi/mpi.cc', 'mpi/reduction.cc', 'mpi/world.cc'),
      'cpp_args': ['-DMPICH_SKIP_MPICXX', '-DOMPI_SKIP_MPICXX'],
      'dependencies': composite_deps + [mpi.as_system()],
      'link_with': composite,
    },
  }
endif
