# Two kinds from one source, to have two plugins that report the same DLDevice.
queued_plugins = {}
foreach kind : ['queued', 'twin']
  queued_plugins += {
    kind: shared_module(
      'tensorplug_' + kind,
      'queued_device.cc',
      cpp_args: '-DQUEUED_KIND="@0@"'.format(kind),
      dependencies: api_dep,
      gnu_symbol_visibility: 'inlineshidden',
      include_directories: test_includes,
      name_prefix: '',
    ),
  }
endforeach

test(
  'dlpack',
  executable(
    'dlpack_test',
    ['export_test.cc', 'import_test.cc', 'stream_test.cc'],
    cpp_args: [
      '-DQUEUED_PLUGIN="@0@"'.format(queued_plugins['queued'].full_path()),
      '-DTWIN_PLUGIN="@0@"'.format(queued_plugins['twin'].full_path()),
    ],
    dependencies: harness_dep,
    override_options: ['optimization=0'],
  ),
  depends: [tested_plugins, queued_plugins['queued'], queued_plugins['twin']],
  suite: 'dlpack',
  timeout: 120,
)
