// Choosing how a device runs an op, and running it.

#ifndef TENSORPLUG_CORE_DISPATCH_DISPATCH_H_
#define TENSORPLUG_CORE_DISPATCH_DISPATCH_H_

#include <initializer_list>

#include "core/base/context.h"
#include "core/ops/op.h"
#include "core/ops/table.h"

namespace tensorplug {

// Binds a call, and executes or records it. Errors do not name the op or the
// device.
StatusOr<TensorRef> Dispatch(const Context& context, Call& call);

// The rest are for a call that is bound already. This one may change it, and
// its context has no recorders.
StatusOr<TensorRef> Execute(const Context& context, Call& call);
// Likewise for a pure op, but it declines rather than fall back.
StatusOr<TensorRef> TryOnDevice(const Context& context, Call& call);

// Dispatches the parts of an op that has a decomposition, or declines. The
// inputs are converted.
StatusOr<TensorRef> Decompose(const Context& context, const Call& call);

// The attributes of `to` go on pointing into `from`.
void CopyBound(const Call& from, Call& to);

// Whether executing it would need no fallback. Reads no payload.
bool StaysOnDevice(const Context& context, const Call& call);

Status CheckWritable(const Tensor& target);
// Otherwise `assign` gives a new tensor.
bool WritesInPlace(const Call& assign);

// Dispatches a built-in op on `device`.
template <OpName Name>
StatusOr<TensorRef> Apply(const Context& context, Device& device,
                          std::initializer_list<const TpTensor*> inputs,
                          std::initializer_list<tp::Attr> attrs = {}) {
  Call call(BuiltIn<Name>());
  call.device = &device;
  call.inputs.assign(inputs);
  call.attrs.assign(attrs.begin(), attrs.end());
  return Dispatch(context, call);
}

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_DISPATCH_DISPATCH_H_
