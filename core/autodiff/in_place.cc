#include "core/autodiff/in_place.h"

#include "core/record/dispatch.h"

namespace tensorplug {
namespace {

// Replaces `x` with the result of an op on it and `others`, with the attributes
// of `like`.
template <OpName Name>
Status Change(const Context& context, const Call& like, TensorRef& x,
              std::initializer_list<const TpTensor*> others) {
  Call call(BuiltIn<Name>(), like.device, others, like.attrs);
  call.inputs.insert(call.inputs.begin(), x.get());
  call.donated = 1;
  TP_RETURN_IF_ERROR(Dispatch(context, call));
  x = std::move(call.results[0].tensor);
  return OkStatus();
}

}  // namespace

bool ReadsPart(const Call& call) {
  return Is<"slice">(call) || Is<"take">(call);
}

bool WritesPart(const Call& call) { return Is<"update">(call); }

Status AddToPart(const Context& context, const Call& call, TensorRef& total,
                 const Tensor& cotangent) {
  if (Is<"take">(call)) {
    return Change<"scatter_add">(context, call, total,
                                 {call.inputs[1], &cotangent});
  }
  TP_ASSIGN_OR_RETURN(
      TensorRef part,
      Apply<"slice">(context, *call.device, {total.get()},
                     {call.attrs[0], call.attrs[1], call.attrs[2]}));
  TP_ASSIGN_OR_RETURN(
      part, Apply<"add">(context, *call.device, {part.get(), &cotangent}));
  return Change<"update">(context, call, total, {part.get()});
}

Status ClearPart(const Context& context, const Call& call, TensorRef& cotangent,
                 TensorRef& written) {
  if (written && (written->has_views() || written->home().composite())) {
    TP_ASSIGN_OR_RETURN(
        written, Apply<"copy">(context, written->home(), {written.get()}));
  }
  const int64_t zero = 0;
  return Change<"update">(context, call, cotangent,
                          {Tensor::Scalar(kInt64, &zero).get()});
}

}  // namespace tensorplug
