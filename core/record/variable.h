#pragma once

#include <atomic>
#include <mutex>

#include "core/base/context.h"
#include "core/tensor/type.h"

namespace tensorplug {

class Tracer;

// A cell that holds a tensor, and so exists on every device. A reader gets a
// copy-on-write alias of the value, so an update goes into the value's own
// memory only while nobody holds one. If such an update fails halfway, the
// value is lost, and reading it is an error until it is assigned again.
class Variable : public TpVariable, public RefCounted {
 public:
  static StatusOr<Ref<Variable>> New(const Context& context, Tensor& value);
  static Variable* From(TpVariable* variable) {
    return static_cast<Variable*>(variable);
  }

  // These two go through the recorders of `context`.
  StatusOr<TensorRef> Read(const Context& context);
  Status Assign(const Context& context, Tensor& value, bool add);

  // Of the value that it holds now.
  Type type() const;
  uint32_t varies() const { return varies_; }

  // A program holds this from reading the variable until it has written it.
  std::recursive_mutex& mutex() { return mutex_; }
  // The rest need the mutex.
  StatusOr<Tensor*> Held() const;
  // Nothing else may be able to write to `value`.
  void Hold(TensorRef value);
  // For a call that failed after overwriting the value.
  void Lose(const Status& cause);

 private:
  explicit Variable(TensorRef value);

  StatusOr<TensorRef> Snapshot();
  StatusOr<TensorRef> NewValue(const Context& context, Tracer* tracer,
                               Tensor& given, bool add);

  const Ref<Device> device_;
  const Type type_;
  std::recursive_mutex mutex_;
  StatusOr<TensorRef> value_;
  std::atomic<uint32_t> varies_;
};

}  // namespace tensorplug
