#include "core/record/callback.h"

#include <new>

namespace tensorplug {

Ref<Callback> Callback::Adopt(TpCallback callback) {
  try {
    return Ref<Callback>::Adopt(new Callback(callback));
  } catch (const std::bad_alloc&) {
    if (callback.release != nullptr) callback.release(callback.state);
    throw;
  }
}

void Callback::Release() {
  if (--refs_ != 0) return;
  if (callback_.release != nullptr) callback_.release(callback_.state);
  delete this;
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
