// Tensors that have views and can be written to, on a device whose own tensors
// have neither property.
//
// A root refers to the device's tensor that has its elements now. A view of it
// has strides, as on the CPU, and no memory: its elements are copied out when a
// kernel needs them, and that copy is kept until the next write. A write gives
// the root a new tensor, which reuses the old one's memory if nothing else
// holds that. So no hook meets an indirect tensor, or sees its own change.
//
//   x ─────▶ the device's tensor        x[1:].T ──▶ x, with other strides
//
// Strides need every dimension. Where one is unknown, a view keeps the op that
// made it instead, as its ViewOrigin.
//
// A copy-on-write tensor is made writable in the same way, on any device.

#pragma once

#include "core/ops/call.h"

namespace tensorplug {

// A root with the elements of `value`, which is not indirect.
TensorRef MakeIndirect(Tensor& value);

// The device's tensor that a root, or the root of a view, refers to now. A
// tensor that is not indirect is returned itself.
TensorRef ValueBehind(Tensor& tensor);

// As ValueBehind, if Resolve would give just that tensor and no other library
// can write to it. Otherwise null.
TensorRef PlainValueOf(Tensor& tensor);

// Whether the view has all of its owner's elements, in their order.
bool CoversOwner(Tensor& view);

// Whether it is a view whose elements Resolve would have to copy.
bool NeedsCopying(Tensor& tensor);

// A tensor that is not indirect, with the elements that `tensor` has now.
StatusOr<TensorRef> Resolve(const Context& context, Tensor& tensor);
Status ResolveInputs(const Context& context, Call& call);

// As Resolve, on the CPU, where it need not be dense. A host scalar stays one.
StatusOr<TensorRef> OnHost(const Context& context, Tensor& tensor);

// As Resolve, for an export to another library. A write by that library changes
// `tensor` and no other. Where the write could not reach `tensor`, the result
// is copy-on-write.
StatusOr<TensorRef> ResolveToShare(const Context& context, Tensor& tensor);
// Whether the result of ResolveToShare would be writable.
bool IsSharedWritable(Tensor& tensor);

// Execute, for a call that has an indirect input and does not write.
Status ExecuteIndirect(const Context& context, Call& call);

// Execute, for a write to an indirect tensor that is not copy-on-write.
Status WriteIndirect(const Context& context, Call& call);

// Writes `value`, which is not indirect and is broadcast, over an indirect
// tensor on a device that is not strided.
Status Store(const Context& context, Tensor& region, TensorRef value);

// Gives a root other elements, of its own type.
Status Replace(const Context& context, Tensor& root, TensorRef value);

// For a view op whose input has views and an unknown dimension: makes `result`
// share that input's elements, unless the op copies.
void LinkToInput(const Call& call, Tensor& result);

// The value of the view's parent, once the view has `value`.
StatusOr<TensorRef> WriteBack(const Context& context, const ViewOrigin& origin,
                              const Tensor& value, Runner run);

}  // namespace tensorplug
