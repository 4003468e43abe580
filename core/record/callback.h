// A function of the caller's, which programs and tapes keep.

#ifndef TENSORPLUG_CORE_RECORD_CALLBACK_H_
#define TENSORPLUG_CORE_RECORD_CALLBACK_H_

#include <atomic>
#include <vector>

#include "core/base/context.h"
#include "core/tensor/type.h"

namespace tensorplug {

// A TpCallback, released with its last reference.
class Callback {
 public:
  // Releases `callback` if there is no memory to keep it.
  static Ref<Callback> Adopt(TpCallback callback);
  void Retain() { ++refs_; }
  void Release();

  // A result may be null.
  StatusOr<Tensors> operator()(const Context& context, Args inputs,
                               size_t num_results) const;

  std::vector<Type> results;  // Of a host call.

 private:
  explicit Callback(TpCallback callback) : callback_(callback) {}

  const TpCallback callback_;
  std::atomic<int32_t> refs_ = 1;
};

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_RECORD_CALLBACK_H_
