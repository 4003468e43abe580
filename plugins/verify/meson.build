verify_deps = [api_dep, support_dep, dependency('fmt')]
unity_recipes += {
  'verify': {
    'sources': files(
      'array.cc',
      'component.cc',
      'judge.cc',
      'options.cc',
      'overflow.cc',
      'part.cc',
      'program.cc',
      'report.cc',
      'spread.cc',
    ),
    'dependencies': verify_deps,
  },
}
plugin_recipes += {
  'verify': {'sources': files('plugin.cc'), 'dependencies': verify_deps, 'unity': ['verify']},
}
