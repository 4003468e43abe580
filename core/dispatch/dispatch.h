// Choosing how a device runs an op, and running it.

#ifndef TENSORPLUG_CORE_DISPATCH_DISPATCH_H_
#define TENSORPLUG_CORE_DISPATCH_DISPATCH_H_

#include <initializer_list>

#include "core/base/context.h"
#include "core/ops/op.h"
#include "core/ops/table.h"

namespace tensorplug {

// Binds and executes a call. Errors do not name the op or the device.
StatusOr<TensorRef> Dispatch(const Context& context, Call& call);

// For a call that is bound already.
StatusOr<TensorRef> Execute(const Context& context, Call& call);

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
