pjrt_deps = [
  api_dep,
  support_dep,
  dependency('absl_strings', static: false),
  dependency('dl'),
  dependency('fmt'),
]

unity_recipes += {
  'pjrt_client': {
    'sources': files(
      'client/chip.cc',
      'client/client.cc',
      'client/compile_options.cc',
      'client/compiler.cc',
      'client/cuda_driver.cc',
      'client/cuda_streams.cc',
      'client/disk_cache.cc',
      'client/event.cc',
      'client/growth.cc',
      'client/library.cc',
      'client/options.cc',
      'client/work.cc',
      'device/buffer.cc',
      'device/collective.cc',
      'device/device.cc',
      'device/executable.cc',
      'device/inputs.cc',
      'device/storage.cc',
      'lowering/attention.cc',
      'lowering/builder.cc',
      'lowering/checks.cc',
      'lowering/cudnn_attention.cc',
      'lowering/elementwise.cc',
      'lowering/functions.cc',
      'lowering/indexing.cc',
      'lowering/lower.cc',
      'lowering/padding.cc',
      'lowering/pooling.cc',
      'lowering/products.cc',
      'lowering/reductions.cc',
      'lowering/replicas.cc',
      'lowering/rollback.cc',
      'lowering/rounding.cc',
      'lowering/sorting.cc',
      'lowering/stablehlo.cc',
    ),
    'dependencies': pjrt_deps,
    'files_per_unit': 18,
  },
}

foreach kind, sources : {
  'cuda': files('kinds/cuda.cc'),
  'pjrt': files('kinds/pjrt.cc'),
  'tpu': files('kinds/libtpu.cc', 'kinds/topology.cc', 'kinds/tpu.cc'),
}
  plugin_recipes += {kind: {'sources': sources, 'dependencies': pjrt_deps, 'unity': ['pjrt_client']}}
endforeach
