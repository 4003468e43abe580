#pragma once

#include <atomic>
#include <memory>
#include <unordered_map>

#include "core/tensor/tensor.h"

namespace tensorplug {

// A value that a derivative will read. It is the tensor itself until something
// is about to write to that, and from then on a copy with the same id.
class SavedTensor final : public Reader {
 public:
  explicit SavedTensor(TensorRef tensor) : tensor_(std::move(tensor)) {}

  TensorRef Get();
  Status BeforeWrite(const Context& context, bool traced) override;

 private:
  WordLock lock_;
  TensorRef tensor_;
  std::atomic<bool> is_copy_ = false;
};

// Saves tensors for one tape.
class Saver {
 public:
  // Memory that another library may write to is copied at once, unless
  // `context` is tracing: a program reads it once for each call in any case.
  StatusOr<std::shared_ptr<SavedTensor>> Save(const Context& context,
                                              Tensor& tensor);

 private:
  StatusOr<TensorRef> CopyExposed(const Context& context, Tensor& tensor);

  // The last copy that was made of the host memory at each address. So a
  // weight that is used many times is kept only once.
  std::unordered_map<const char*, TensorRef> copies_;
};

}  // namespace tensorplug
