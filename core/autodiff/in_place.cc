#include "core/autodiff/in_place.h"

#include "core/ops/merged_axes.h"
#include "core/record/dispatch.h"

namespace tensorplug {

bool ReadsPart(const Call& call) {
  return Is<"slice">(call) || Is<"take">(call) ||
         (Is<"take_at">(call) && IsKnown(call.input(0).dims()));
}

bool WritesPart(const Call& call) {
  return Is<"update">(call) || Is<"put">(call);
}

Status AddToPart(const Context& context, const Call& call, TensorRef& total,
                 const Tensor& cotangent) {
  Device& device = *call.device;
  if (Is<"slice">(call)) {
    TP_ASSIGN_OR_RETURN(
        TensorRef part,
        Apply<"slice">(context, device, {total.get()},
                       {call.attrs[0], call.attrs[1], call.attrs[2]}));
    TP_ASSIGN_OR_RETURN(
        part, Apply<"add">(context, device, {part.get(), &cotangent}));
    return Overwrite(Dispatch, context, BuiltIn<"update">(), total,
                     {{part.get()}}, call.attrs);
  }
  const auto reshape = [&](Ints shape) {
    const TpAttr attrs[] = {Attr(shape)};
    return Is<"take">(call) ? OkStatus()
                            : Overwrite(Dispatch, context, BuiltIn<"reshape">(),
                                        total, {}, attrs);
  };
  const Ints whole = call.input(0).dims();
  TP_RETURN_IF_ERROR(reshape(MergedShape(
      whole, call.attrs[0].i, Is<"take">(call) ? 1 : call.attrs[1].i)));
  TP_RETURN_IF_ERROR(Overwrite(Dispatch, context, BuiltIn<"scatter_add">(),
                               total, {{call.inputs[1], &cotangent}},
                               {call.attrs.data(), 1}));
  return reshape(whole);
}

Status ClearPart(const Context& context, const Call& call, TensorRef& cotangent,
                 TensorRef& written) {
  if (written && Is<"update">(call) &&
      (written->has_views() || written->home().has_parts())) {
    TP_ASSIGN_OR_RETURN(
        written, Apply<"copy">(context, written->home(), {written.get()}));
  }
  const int64_t number = 0;
  const TensorRef zero = Tensor::Scalar(kInt64, &number);
  const TpTensor* others[] = {call.inputs[1], zero.get()};
  return Overwrite(Dispatch, context, *call.op, cotangent,
                   Args(others).last(call.inputs.size() - 1), call.attrs);
}

}  // namespace tensorplug
