core_sources = dlpack_sources + files(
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
  'dispatch/dispatch.cc',
  'dispatch/fallback.cc',
  'dispatch/kernel.cc',
  'movement/composite.cc',
  'movement/dlpack.cc',
  'movement/print.cc',
  'movement/transfer.cc',
  'ops/collective.cc',
  'ops/creation.cc',
  'ops/elementwise.cc',
  'ops/expr.cc',
  'ops/indexing.cc',
  'ops/linear_algebra.cc',
  'ops/manipulation.cc',
  'ops/nn.cc',
  'ops/reduction.cc',
  'ops/registered.cc',
  'ops/rules.cc',
  'ops/signature.cc',
  'ops/table.cc',
  'runtime.cc',
  'tensor/scalar.cc',
  'tensor/tensor.cc',
)

# Debian's static Abseil cannot go into a shared object.
core_deps = [api_dep, dependency('fmt'), dependency('threads'), dependency('dl')]
foreach part : ['inlined_vector', 'status', 'statusor', 'strings']
  core_deps += dependency('absl_' + part, static: false)
endforeach
