# composite/ is the code that every kind here is built on.
composite_deps = [api_dep, support_dep]
composite = static_library(
  'composite',
  'composite/collectives/accumulator.cc',
  'composite/collectives/collective_call.cc',
  'composite/collectives/collectives.cc',
  'composite/collectives/mesh.cc',
  'composite/components.cc',
  'composite/composite.cc',
  'composite/deadline.cc',
  'composite/program.cc',
  'composite/scope.cc',
  'composite/watchdog.cc',
  dependencies: composite_deps,
  gnu_symbol_visibility: 'inlineshidden',
  include_directories: include_directories('../..'),
  pic: true,
)

plugin_recipes += {
  'parallel': {
    'sources': files('parallel/plugin.cc'),
    'dependencies': composite_deps,
    'link_with': composite,
  },
}

mpi = dependency('mpi', language: 'c', required: false)
if mpi.found()
  plugin_recipes += {
    'mpi': {
      'sources': files('mpi/plugin.cc', 'mpi/reduction.cc', 'mpi/world.cc'),
      'cpp_args': ['-DMPICH_SKIP_MPICXX', '-DOMPI_SKIP_MPICXX'],
      'dependencies': composite_deps + [mpi.as_system()],
      'link_with': composite,
    },
  }
endif
