# composite/ is the code that `parallel` and `mpi` are built on.
composite_deps = [api_dep, support_dep]
unity_recipes += {
  'composite': {
    'sources': files(
      'composite/collectives/accumulator.cc',
      'composite/collectives/collective_call.cc',
      'composite/collectives/collectives.cc',
      'composite/collectives/mesh.cc',
      'composite/collectives/spreading.cc',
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
  'sharded': {
    'sources': files(
      'sharded/copies.cc',
      'sharded/indexing.cc',
      'sharded/local_op.cc',
      'sharded/mesh.cc',
      'sharded/ops.cc',
      'sharded/placed_call.cc',
      'sharded/placement.cc',
      'sharded/program.cc',
      'sharded/relayout.cc',
      'sharded/reshape.cc',
      'sharded/slices.cc',
      'sharded/steps.cc',
      'sharded/value.cc',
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
  'sharded': {
    'sources': files('sharded/plugin.cc'),
    'dependencies': composite_deps,
    'unity': ['sharded'],
  },
}

mpi = dependency('mpi', language: 'c', required: false)
if mpi.found()
  plugin_recipes += {
    'mpi': {
      'sources': files(
        'mpi/announcement.cc',
        'mpi/failure_log.cc',
        'mpi/handshake.cc',
        'mpi/mailbox.cc',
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
