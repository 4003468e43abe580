pjrt_deps = [
  api_dep,
  dependency('absl_strings', static: false),
  dependency('dl'),
  dependency('fmt'),
  dependency('threads'),
]

unity_recipes += {
  'pjrt_client': {
    'sources': files(
      'buffer.cc',
      'client.cc',
      'compile_options.cc',
      'compiler.cc',
      'device.cc',
      'disk_cache.cc',
      'executable.cc',
      'library.cc',
      'lowering/builder.cc',
      'lowering/elementwise.cc',
      'lowering/functions.cc',
      'lowering/indexing.cc',
      'lowering/lower.cc',
      'lowering/reductions.cc',
      'lowering/stablehlo.cc',
      'options.cc',
      'work.cc',
    ),
    'dependencies': pjrt_deps,
  },
}

foreach kind, sources : {
  'pjrt': files('pjrt_plugin.cc'),
  'tpu': files('discovery.cc', 'topology.cc', 'tpu_plugin.cc'),
}
  plugin_recipes += {kind: {'sources': sources, 'dependencies': pjrt_deps, 'unity': ['pjrt_client']}}
endforeach
