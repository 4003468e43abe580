# The layers from the bottom up, with their sources.
core_layers = {
  'base': [
    'dtype', 'fork_delay', 'global_lock', 'scanner', 'shape', 'signature_cache', 'status',
    'turn_lock',
  ],
  'device': ['device', 'hook_lock', 'mesh', 'plugin', 'registry', 'search', 'spec'],
  'profile': ['advice', 'call_record', 'measure', 'profile', 'report', 'timeline', 'totals'],
  'tensor': ['readers', 'scalar', 'tensor', 'type'],
  'ops': [
    'activation', 'adjoint', 'attention', 'attention_parts', 'axes', 'bind', 'call', 'callback',
    'collective', 'complex', 'conversion', 'convolution', 'creation', 'elementwise', 'expr',
    'extensions/fft', 'extensions/linalg', 'extensions/linalg_derivatives', 'host_scalars',
    'indexing', 'joining', 'linear_algebra', 'logic', 'low_precision', 'manipulation',
    'merged_axes', 'movement', 'narrowing', 'normalization', 'padding', 'pooling', 'random',
    'random_words', 'rearrangement', 'reduction', 'registered', 'rules', 'sequence', 'signature',
    'sorting', 'table', 'transcendental', 'windows',
  ],
  'ops/decompositions': [
    'alternatives', 'arithmetic', 'bits', 'complex_numbers', 'functions', 'ordering', 'powers',
    'reductions', 'row', 'table', 'writes',
  ],
  'execute': [
    'checked_cast', 'collective_hook', 'composite', 'convert', 'dlpack', 'dry_run', 'executable',
    'execute', 'fallback', 'graph', 'graph_reader', 'indirect', 'indirect_writes', 'internal_ops',
    'kernel', 'mirror', 'print', 'ranges', 'route', 'strided_import', 'transfer', 'window',
  ],
  'record': ['dispatch', 'recorders', 'transaction', 'variable', 'writes'],
  'program': [
    'captures', 'component_check', 'function', 'function_calls', 'partition', 'passes',
    'piece_function', 'plan', 'plan_builder', 'replay', 'schedule', 'text', 'trace',
  ],
  'autodiff': [
    'forward', 'in_place', 'missed_values', 'program_derivative', 'pullback', 'reverse',
    'saved_tensor', 'tracked_values',
  ],
  'abi': [
    'caches', 'devices', 'dlpack', 'gradients', 'noted', 'ops', 'profiles', 'programs',
    'runtime', 'splitting', 'tensors', 'wrappers',
  ],
}
core_sources = dlpack_sources
foreach layer, names : core_layers
  foreach name : names
    core_sources += files(layer / name + '.cc')
  endforeach
endforeach

# A small op's time goes into calls of small functions. Its usual limits keep GCC from inlining many
# of them in a unit of several files.
core_args = ['-fno-plt']
if meson.get_compiler('cpp').get_id() == 'gcc'
  core_args += ['--param=inline-unit-growth=300', '--param=max-inline-insns-auto=100']
endif

# Debian's static Abseil cannot go into a shared object. Its hash tables are left out: one
# that fails to grow is corrupt, and the runtime must survive running out of memory.
core_deps = [api_dep, support_dep, dependency('fmt'), dependency('dl')]
foreach part : ['cleanup', 'inlined_vector', 'status', 'statusor', 'strings']
  core_deps += dependency('absl_' + part, static: false)
endforeach
