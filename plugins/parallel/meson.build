# composite/ is the code that every kind here is built on.
composite_deps = [api_dep, support_dep]
unity_recipes += {
  'composite': {
    'sources': files(
      'composite/collectives/accumulator.cc',
      'composite/collectives/collective_call.cc',
      'composite/collectives/collectives.cc',
      'composite/collectives/mesh.cc',
      'composite/components.cc',
      'composite/composite.cc',
      'composite/deadline.cc',
      'composite/fingerprints.cc',
      'composite/program.cc',
      'composite/scope.cc',
      'composite/watchdog.cc',
    ),
    'dependencies': composite_deps,
  },
}

plugin_recipes += {
  'parallel': {
    'sources': files('parallel/plugin.cc'),
    'dependencies': composite_deps,
    'unity': ['composite'],
  },
}

mpi = dependency('mpi', language: 'c', required: false)
if mpi.found()
  plugin_recipes += {
    'mpi': {
      'sources': files(
        'mpi/announcement.cc',
        'mpi/failure_log.cc',
        'mpi/plugin.cc',
        'mpi/reduction.cc',
        'mpi/world.cc',
      ),
      'cpp_args': ['-DMPICH_SKIP_MPICXX', '-DOMPI_SKIP_MPICXX'],
      'dependencies': composite_deps + [mpi.as_system()],
      'unity': ['composite'],
    },
  }
endif
