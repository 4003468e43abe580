core_sources = dlpack_sources + files(
  'abi/gradients.cc',
  'abi/programs.cc',
  'abi/runtime.cc',
  'base/dtype.cc',
  'base/global_lock.cc',
  'base/profile.cc',
  'base/scanner.cc',
  'base/shape.cc',
  'base/status.cc',
  'device/device.cc',
  'device/hook_lock.cc',
  'device/plugin.cc',
  'device/registry.cc',
  'device/search.cc',
  'device/spec.cc',
  'dispatch/bind.cc',
  'dispatch/collective.cc',
  'dispatch/convert.cc',
  'dispatch/dispatch.cc',
  'dispatch/fallback.cc',
  'dispatch/kernel.cc',
  'dispatch/one_op.cc',
  'dispatch/piece.cc',
  'movement/composite.cc',
  'movement/dlpack.cc',
  'movement/print.cc',
  'movement/transfer.cc',
  'program/function.cc',
  'program/graph.cc',
  'program/passes.cc',
  'program/plan.cc',
  'program/plan_builder.cc',
  'program/text.cc',
  'program/trace.cc',
  'program/variable.cc',
  'record/actions.cc',
  'record/record.cc',
  'record/writes.cc',
  'tensor/scalar.cc',
  'tensor/tensor.cc',
)
subdir('ops')
subdir('gradient')

# Debian's static Abseil cannot go into a shared object.
core_deps = [api_dep, dependency('fmt'), dependency('threads'), dependency('dl')]
foreach part : ['cleanup', 'flat_hash_map', 'inlined_vector', 'status', 'statusor', 'strings']
  core_deps += dependency('absl_' + part, static: false)
endforeach
