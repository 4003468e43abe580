// Callbacks, and the two internal ops that carry one.

#include <new>

#include "core/ops/backward.h"

namespace tensorplug {
namespace {

Status DeclaredTypes(Call& call) {
  call.results.clear();
  for (const Type& type : call.callback->results) {
    call.results.push_back(type);
  }
  return OkStatus();
}

// The inputs of with_derivative are the arguments of the user's function, and
// from this index on its outputs.
int FirstOutput(std::span<const TpAttr> attrs, Ints /*shape*/ = {}) {
  return static_cast<int>(attrs[0].i);
}

Status OutputTypes(Call& call) {
  call.results.clear();
  for (const TpTensor* output :
       Args(call.inputs).subspan(FirstOutput(call.attrs))) {
    call.results.push_back(Type::Of(*output));
  }
  return OkStatus();
}

StatusOr<Tensors> GivenBackward(const Backward& b) {
  const size_t num_arguments = FirstOutput(b.call.attrs);
  const size_t num_results = b.call.results.size();
  std::vector<Expr> given;
  given.reserve(num_arguments + 2 * num_results);
  // The callback may write to its cotangents.
  for (size_t i = 0; i < num_results; ++i) {
    given.push_back(b.Fresh(b.cotangent(i)));
  }
  for (size_t i = 0; i < num_arguments; ++i) given.push_back(b.input(i));
  for (size_t i = 0; i < num_results; ++i) given.push_back(b.result(i));
  TP_ASSIGN_OR_RETURN(const Tensors values, ValuesOf(given));
  TP_ASSIGN_OR_RETURN(
      const Tensors all,
      (*b.call.callback)(b.context, Borrow(values), num_arguments));
  Tensors pulled;
  for (const size_t i : b.request.wanted) pulled.push_back(all[i]);
  return pulled;
}

constexpr OpDef kCallback[] = {
    {.signature = "host_call(inputs: operands, /)",
     .shape = DeclaredTypes,
     .has_effects = true,
     .internal = true},
    {.signature = "with_derivative(tensors: operands, /, arguments: int)",
     .shape = OutputTypes,
     .identity = FirstOutput,
     .derivative = {.rule_all = GivenBackward},
     .flags = TP_OP_COLLECTIVE,  // The callback may run collectives.
     .copy_on_write = true,
     .internal = true},
};

}  // namespace

std::span<const OpDef> CallbackOps() { return kCallback; }

Ref<Callback> Callback::Adopt(TpCallback callback) {
  try {
    return Ref<Callback>::Adopt(new Callback(callback));
  } catch (const std::bad_alloc&) {
    if (callback.release != nullptr) callback.release(callback.state);
    throw;
  }
}

StatusOr<Tensors> Callback::operator()(const Context& context, Args inputs,
                                       size_t num_results) const {
  std::vector<TpTensor*> raw(num_results);
  Tensors owned(num_results);
  TpError* error =
      callback_.call(callback_.state, &context, {inputs.data(), inputs.size()},
                     raw.data(), num_results);
  for (size_t i = 0; i < num_results; ++i) {
    owned[i] = TensorRef::Adopt(Tensor::From(raw[i]));
  }
  const Status status = ToStatus(error);
  if (IsDeclined(status)) {
    return Fail(TP_UNIMPLEMENTED, "the callback declined");
  }
  TP_RETURN_IF_ERROR(status);
  return owned;
}

}  // namespace tensorplug
