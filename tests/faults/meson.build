fault_arguments = {
  'name_prefix': '',
  'dependencies': [api_dep, dependency('threads'), cc.find_library('m', required: false)],
  'include_directories': test_includes,
  'gnu_symbol_visibility': 'hidden',
}
ranged_plugin = shared_module('tensorplug_ranged', 'ranged.c', kwargs: fault_arguments)
faults = [
  shared_module('tensorplug_faulty', 'elements.c', 'faulty.c', 'queue.c', kwargs: fault_arguments),
  shared_module('tensorplug_pair', 'pair.c', kwargs: fault_arguments),
  shared_module('tensorplug_pooled', 'pooled.c', kwargs: fault_arguments),
  shared_module('tensorplug_unsplit', 'unsplit.c', kwargs: fault_arguments),
  ranged_plugin,
]
foreach variant : [
  'crash',
  'eager_op',
  'echoed_abi',
  'future_abi',
  'linked',
  'longer_hooks',
  'missing_hook',
  'shorter_hooks',
  'size_check',
  'vendor_op',
]
  faults += shared_module(
    'entry_' + variant,
    'entry.c',
    c_args: ['-DVARIANT="@0@"'.format(variant)] + (variant == 'linked' ? ['-DLINKED'] : []),
    kwargs: fault_arguments,
  )
endforeach

# The kit is too long to run under a sanitizer.
if sanitized
  subdir_done()
endif
subdir('mutants')
foreach name, target : {'copyonly': fixtures['copyonly'], 'cpu': 'cpu'}
  test(
    'check-' + name,
    check_tool,
    args: [target],
    depends: tested_plugins,
    suite: 'conformance',
    timeout: 900,
  )
endforeach
