#pragma once

#include <initializer_list>

#include "core/base/context.h"
#include "core/ops/op.h"

namespace tensorplug {

// Owns a TpCallback, and releases it with its own last reference.
class Callback : public RefCounted {
 public:
  // Releases `callback` if there is no memory to keep it.
  static Ref<Callback> Adopt(TpCallback callback);
  ~Callback() override {
    if (callback_.release != nullptr) callback_.release(callback_.state);
  }

  // Calls it. A result may be null.
  StatusOr<Tensors> operator()(const Context& context, Args inputs,
                               size_t num_results) const;

  std::vector<Type> results;  // As a host call declared them.

 private:
  explicit Callback(TpCallback callback) : callback_(callback) {}

  const TpCallback callback_;
};

// The type of one result and, once the call has run, the result itself.
struct Result : Type {
  Result() {}  // NOLINT: `= default` would zero the shape's spare room.
  Result(Type type) : Type(std::move(type)) {}

  TensorRef tensor;
};

// One application of an op, on its way from the caller to a device.
//
// The caller gives the inputs and attributes, which the call only borrows. Bind
// then checks them and sets the types in `results`. Whatever runs or traces a
// bound call leaves a tensor in each of those.
struct Call {
  explicit Call(const Op& op, Device* device = nullptr, Args given_inputs = {},
                std::span<const TpAttr> given_attrs = {})
      : op(&op), device(device) {
    for (const TpTensor* input : given_inputs) inputs.push_back(input);
    for (const TpAttr& attr : given_attrs) attrs.push_back(attr);
    results.emplace_back();
  }
  // Copies a bound call without its donations. The attributes of the copy may
  // point into `bound`.
  explicit Call(const Call& bound);
  Call& operator=(const Call&) = delete;

  // Checks the arguments against the op's signature and fills in the defaults,
  // chooses the device, and applies the op's rules.
  Status Bind();

  Tensor& input(size_t i) const { return *Tensor::From(inputs[i]); }
  // Of the first result, which for most ops is the only one.
  DLDataType& dtype() { return results[0].dtype; }
  DLDataType dtype() const { return results[0].dtype; }
  Dims& shape() { return results[0].shape; }
  const Dims& shape() const { return results[0].shape; }

  // Whether the caller gave input `i` up, and nothing else holds it.
  bool MayOverwrite(size_t i) const {
    return (donated >> i & 1) != 0 && input(i).CanDonate() &&
           std::ranges::count(inputs, inputs[i]) == 1;
  }

  // Whether the device's own kernels and programs may see the call.
  bool MayBeOffered() const {
    return !narrow_indices || (device->flags & TP_DEVICE_INT32_INDICES) != 0;
  }

  // For rules.
  void AddResult(DLDataType dtype, Dims shape);
  void SetInts(size_t attr, Ints values);

  // Gives each result its tensor, unless `tensors` is an error.
  Status SetResult(StatusOr<TensorRef> tensor);
  Status SetResults(StatusOr<Tensors> tensors);
  Tensors TakeResults();

  // As a plugin sees it.
  TpCall Exposed(TpTensor** slots) const {
    return {.struct_size = sizeof(TpCall),
            .op = op,
            .device = device,
            .inputs = inputs.data(),
            .num_inputs = inputs.size(),
            .attrs = attrs.data(),
            .num_attrs = attrs.size(),
            .results = slots,
            .num_results = slots != nullptr ? results.size() : 0,
            .donated = donated};
  }

  const Op* op;
  Device* device;
  absl::InlinedVector<const TpTensor*, 4> inputs;  // Null where absent.
  absl::InlinedVector<TpAttr, 5> attrs;
  absl::InlinedVector<Result, 1> results;
  // Owns the inputs that were replaced by converted ones.
  absl::InlinedVector<TensorRef, 4> converted;
  uint64_t donated = 0;          // As in TpCall.
  Callback* callback = nullptr;  // Of host_call and with_derivative.
  bool kernel_declined = false;  // So it is not asked again.

  // Set by Bind: the dtype that operands are converted to, and TpTensor.varies
  // of the results. That is the union of the inputs', unless a rule changes it.
  DLDataType operands{};
  uint32_t varies = 0;
  // Set by Bind: the op takes or gives indices, which are int32 on its device.
  bool narrow_indices = false;
  // Set by a rule where converting the inputs would lose digits or waste
  // memory: the result in terms of other calls, on the inputs as they were
  // given. Devices and recorders see only those calls.
  Expr (*rewrite)(const Scope& s) = nullptr;

 private:
  // The lists that SetInts has copied. They go into `words_` while that has
  // room.
  int64_t words_[24];
  size_t num_words_ = 0;
  std::forward_list<Dims> more_lists_;
};

// A function that runs a call. The Runner that a Scope or RunOp is given
// decides whether traces and tapes see the call.
using Runner = Status (*)(const Context& context, Call& call);

// Runs a bound call that has a `rewrite`.
Status Rewrite(const Context& context, Call& call, Runner run);

// For an op with one result.
StatusOr<TensorRef> RunOp(Runner run, const Context& context, const Op& op,
                          Device& device,
                          std::initializer_list<const TpTensor*> inputs,
                          std::initializer_list<tp::Attr> attrs);

// Replaces `x` with the result of an op on it and `others`. The op may
// overwrite it if nothing else holds it.
Status Overwrite(Runner run, const Context& context, const Op& op, TensorRef& x,
                 Args others, std::span<const TpAttr> attrs = {});

}  // namespace tensorplug
