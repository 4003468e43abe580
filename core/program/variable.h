// A variable: a cell that holds a tensor, and so exists on every device.

#ifndef TENSORPLUG_CORE_PROGRAM_VARIABLE_H_
#define TENSORPLUG_CORE_PROGRAM_VARIABLE_H_

#include <atomic>
#include <mutex>

#include "core/base/context.h"
#include "core/tensor/type.h"

namespace tensorplug {

class Trace;

class Variable : public TpVariable {
 public:
  static StatusOr<Ref<Variable>> New(const Context& context, Tensor& value);
  static Variable* From(TpVariable* variable) {
    return static_cast<Variable*>(variable);
  }

  void Retain() { ++refs_; }
  void Release() {
    if (--refs_ == 0) delete this;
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
  StatusOr<TensorRef> NewValue(const Context& context, Trace* trace,
                               Tensor& given, bool add);

  const Type type_;
  std::recursive_mutex mutex_;
  StatusOr<TensorRef> value_;
  std::atomic<uint32_t> varies_;
  std::atomic<int32_t> refs_ = 1;
};

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_PROGRAM_VARIABLE_H_
