// What recorders see besides ops: moves between devices, and calls of the
// user's functions. Each has an Op that is not in the table.

#ifndef TENSORPLUG_CORE_RECORD_ACTIONS_H_
#define TENSORPLUG_CORE_RECORD_ACTIONS_H_

#include <atomic>
#include <optional>
#include <span>
#include <vector>

#include "core/base/context.h"
#include "core/ops/op.h"

namespace tensorplug {

// Call::device is the target of those that have one, and otherwise the input's.
enum class Action {
  kTransfer,  // Attribute 0 is the TpCopy.
  kPack,
  kUnpack,
  kShard,    // Attribute 0 is the axis.
  kUnshard,  // Likewise.
  kHostCall,
  // The inputs are those of the user's function and then its outputs, and
  // attribute 0 counts the former. The results equal the outputs.
  kWithDerivative,
};

const Op& OpOf(Action action);
std::optional<Action> ActionOf(const Op& op);

using Tensors = std::vector<TensorRef>;

// A tensor's type, on its own.
struct Type {
  static Type Of(const TpTensor& tensor);
  // Checks what a caller gave.
  static StatusOr<Type> From(const TpType& type);
  bool Matches(const TpTensor& tensor) const;
  // As in "float32[2, ?]".
  std::string Text() const;

  Ref<Device> device;
  DLDataType dtype{};
  Dims shape;
  uint32_t varies = 0;
};

// A TpCallback, released with its last reference.
class Callback {
 public:
  static Ref<Callback> Adopt(TpCallback callback) {
    return Ref<Callback>::Adopt(new Callback(callback));
  }
  void Retain() { ++refs_; }
  void Release();

  // A result may be null.
  StatusOr<Tensors> operator()(const Context& context,
                               std::span<const TpTensor* const> inputs,
                               size_t num_results) const;

  std::vector<Type> results;  // Of a host call.

 private:
  explicit Callback(TpCallback callback) : callback_(callback) {}

  const TpCallback callback_;
  std::atomic<int32_t> refs_ = 1;
};

// Does an action, whatever recorders `context` has.
StatusOr<Tensors> Perform(const Context& context, const Call& call);
// The types of its results, with the same checks.
StatusOr<std::vector<Type>> Predict(const Call& call);

// Does an action, or traces it, and tells the tapes of `context`.
StatusOr<Tensors> Act(const Context& context, Action action, Device& device,
                      std::span<const TpTensor* const> inputs, int64_t attr = 0,
                      Callback* callback = nullptr);

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_RECORD_ACTIONS_H_
