// The entry of a call. It is bound, and then a tracer or else its device takes
// it, and the tapes are told. Unlike the functions in core/execute, these are
// seen by the recorders of `context`.

#pragma once

#include "core/execute/convert.h"
#include "core/ops/table.h"
#include "core/tensor/scalar.h"

namespace tensorplug {

// The Runner of this layer. Errors do not name the op or the device.
Status Dispatch(const Context& context, Call& call);

// Shows the call to the recorders and runs nothing, so its results have no
// elements. The op's derivative must not read them.
Status DispatchToRecorders(const Context& context, Call& call);

// Dispatches a built-in op with one result.
template <OpName Name>
StatusOr<TensorRef> Apply(const Context& context, Device& device,
                          std::initializer_list<const TpTensor*> inputs,
                          std::initializer_list<tp::Attr> attrs = {}) {
  return RunOp(Dispatch, context, BuiltIn<Name>(), device, inputs, attrs);
}

Converter RecordConvert;
StatusOr<TensorRef> RecordTransfer(const Context& context, Tensor& tensor,
                                   Device& device,
                                   TpCopy copy = TP_COPY_IF_NEEDED);
// A 0-d tensor, or under a tracer a literal.
StatusOr<TensorRef> RecordElement(const Context& context, Device& device,
                                  const Element& element);

}  // namespace tensorplug
