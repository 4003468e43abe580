plugin_recipes += {
  'parallel': {
    'sources': files('collectives.cc', 'components.cc', 'parallel.cc', 'workers.cc'),
    'dependencies': [api_dep, dependency('threads')],
  },
}
