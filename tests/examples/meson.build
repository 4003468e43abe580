# The example plugins are projects of their own. These builds put them under this project's
# warnings, sanitizers and linter.
folder = '../../examples'
examples = {
  'minimal': {
    'sources': files(folder / 'minimal/minimal.c'),
    # C11 cannot leave a hook's unused parameters unnamed.
    'c_args': '-Wno-unused-parameter',
    'dependencies': api_dep,
  },
  'logging': {'sources': files(folder / 'logging/logging.cc'), 'dependencies': api_dep},
}

opencl_dep = dependency('OpenCL', required: false)
if opencl_dep.found()
  examples += {
    'opencl': {
      'sources': files(
        folder / 'opencl/exit.cc',
        folder / 'opencl/kernels.cc',
        folder / 'opencl/plugin.cc',
        folder / 'opencl/program.cc',
        folder / 'opencl/queue.cc',
      ),
      'dependencies': [api_dep, opencl_dep],
    },
  }
endif

example_plugins = {}
foreach kind, recipe : examples
  example_plugins += {
    kind: shared_module(
      'tensorplug_' + kind,
      kwargs: recipe,
      name_prefix: '',
      gnu_symbol_visibility: 'inlineshidden',
    ),
  }
endforeach
