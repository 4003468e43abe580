#pragma once

#include <atomic>

#include "core/base/context.h"
#include "core/base/turn_lock.h"
#include "core/base/word_lock.h"
#include "core/tensor/type.h"

namespace tensorplug {

class Tracer;
class Transaction;

// Whether work on the device may fail after its hook has returned.
bool ReportsLate(const Device& device);

// Returns such a failure of the work behind `tensor`, so that it does not pass
// on to a variable.
Status CheckComputed(const Context& context, Tensor& tensor);

// A cell that holds a tensor, and so exists on every device. A reader gets a
// copy-on-write alias of the value, so an update goes into the value's own
// memory only while nobody holds one. Every write is part of a Transaction. If
// the device fails while it overwrites the value, that is lost, and reading it
// is an error until it is assigned again.
class Variable : public TpVariable, public RefCounted {
 public:
  static StatusOr<Ref<Variable>> New(const Context& context, Tensor& value);
  static Variable* From(TpVariable* variable) {
    return static_cast<Variable*>(variable);
  }

  // These two go through the recorders of `context`.
  StatusOr<TensorRef> Read(const Context& context);
  Status Assign(const Context& context, Tensor& value, bool add);

  // These two describe the value that this thread would read.
  Type type() const;
  uint32_t varies() const {
    if (device->num_components == 0) return 0;
    return turn_.IsMine() && staged_ ? staged_->varies : varies_.load();
  }

  // The value that this thread has staged, or else the committed one. The
  // caller must be in a Transaction that uses this variable.
  StatusOr<Tensor*> Held() const;

 private:
  friend class Transaction;

  explicit Variable(TensorRef value);

  // Drops what a thread that was left behind by a fork had begun.
  void BeginTurn() {
    if (writers_ == 0) return;
    writers_ = 0;
    hidden_ = false;
    staged_ = {};
  }
  StatusOr<Tensor*> Committed() const;
  StatusOr<TensorRef> Snapshot(const Context& context);
  StatusOr<TensorRef> NewValue(const Context& context, Tracer* tracer,
                               Transaction* transaction, Tensor& given,
                               bool add);
  StatusOr<TensorRef> Sum(const Context& context, Transaction* transaction,
                          Tensor& current, Tensor& addend);

  const Ref<Device> device_;
  const Type type_;

  // `value_` changes only while it is hidden. Otherwise any thread may take a
  // reference to it, under `readers_lock_`.
  WordLock readers_lock_;
  std::atomic<bool> hidden_ = false;
  StatusOr<TensorRef> value_;
  std::atomic<uint32_t> varies_;

  TurnLock turn_;     // Guards the members below.
  TensorRef staged_;  // A new value that is not committed yet.
  int writers_ = 0;   // How many nested transactions write the variable.
  // Whether the innermost writer lets a transaction inside it write too.
  bool is_open_ = false;
};

}  // namespace tensorplug
