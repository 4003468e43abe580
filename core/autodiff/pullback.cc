#include "core/autodiff/pullback.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <tuple>
#include <utility>

#include "core/record/dispatch.h"

namespace tensorplug {
namespace {

// A tape keeps only the type of a value that a row says it does not read.
Status RunOnValues(const Context& context, Call& call) {
  for (const TpTensor* input : call.inputs) {
    if (input != nullptr && input->payload == nullptr &&
        (input->flags & (TP_TENSOR_TRACED | TP_TENSOR_INDIRECT)) == 0 &&
        tp_num_elements(input) != 0) {
      return Fail(TP_INTERNAL,
                  "it gives {} a value that it did not ask to save",
                  call.op->name);
    }
  }
  return Dispatch(context, call);
}

Reads ReadsOf(const Call& call) {
  const Derivative& derivative = call.op->def.derivative;
  return derivative.exists() ? derivative.reads : kReadsNothing;
}

Status CheckDevice(const Tensor& given, const Tensor& value) {
  if (given.device == value.device) return OkStatus();
  return Invalid("expected a tensor on {}, but got {}", value.device->name,
                 given.is_scalar()
                     ? "a host scalar"
                     : fmt::format("one on {}", given.device->name));
}

Status WrongShape(const Tensor& given, const Tensor& value) {
  return Invalid("expected shape {}, but got {}", ShapeText(value.dims()),
                 ShapeText(given.dims()));
}

// Undoes the conversion and the broadcasting of an input.
StatusOr<TensorRef> Conform(const Context& context, TensorRef cotangent,
                            const Tensor& input) {
  if (!cotangent) return cotangent;
  TP_RETURN_IF_ERROR(CheckDevice(*cotangent, input));
  if (cotangent->dtype == input.dtype && IsKnown(input.dims()) &&
      std::ranges::equal(cotangent->dims(), input.dims())) [[likely]] {
    return cotangent;
  }
  if (!CheckBroadcastsTo(input.dims(), cotangent->dims()).ok()) {
    return WrongShape(*cotangent, input);
  }
  const Scope s = ScopeOn(context, input);
  Expr g = s.Of(cotangent.get());
  if (CategoryOf(g.dtype()) == kComplexes &&
      CategoryOf(input.dtype) != kComplexes) {
    g = s.Run<"real">({g});
  }
  return s.Cast(s.SumLike(g, s.Of(&input)), input.dtype).value();
}

StatusOr<Tensors> AskRule(const Context& context, const Call& call,
                          const BackwardRequest& request) {
  const Derivative& derivative = call.op->def.derivative;
  if (!derivative.exists()) return Declined();
  Backward backward(context, call, RunOnValues, request);
  if (derivative.rule_all != nullptr) return derivative.rule_all(backward);
  Tensors pulled;
  for (const size_t i : request.wanted) {
    backward.wrt = i;
    TP_ASSIGN_OR_RETURN(pulled.emplace_back(),
                        derivative.rule(backward).value());
  }
  return pulled;
}

}  // namespace

bool HasDifferentiableResult(const Call& call) {
  return std::ranges::any_of(call.results, IsDifferentiable, &Result::dtype);
}

Status CheckDifferentiable(const Tensor& tensor) {
  if (IsDifferentiable(tensor.dtype)) return OkStatus();
  return Fail(TP_UNIMPLEMENTED,
              "only floats and complex numbers have derivatives, not {}",
              DtypeName(tensor.dtype));
}

bool DependsOn(const Call& call, size_t i) {
  if (Is<"with_derivative">(call)) {
    return std::cmp_less(i, call.attrs[0].i);
  }
  return DependsOn(*call.op, i);
}

bool DependsOn(const Op& op, size_t i) {
  return !op.GivesOnlyShape(i) &&
         (op.def.derivative.ignored >> std::min<size_t>(i, 7) & 1) == 0;
}

bool ReadsInput(const Call& call, size_t i, bool is_wanted, size_t num_wanted) {
  const Reads reads = ReadsOf(call);
  if (is_wanted && (reads & kReadsOwnInput) != 0) return true;
  if (is_wanted && num_wanted == 1) return false;
  if ((reads & kReadsOtherInputs) != 0) {
    return call.callback == nullptr || DependsOn(call, i);
  }
  return (reads & kReadsIndices) != 0 &&
         call.op->input_param(i).kind > TP_OPERANDS;
}

bool ReadsResults(const Call& call) {
  return (ReadsOf(call) & kReadsResults) != 0;
}

StatusOr<Tensors> PullBack(const Context& context, const Call& call,
                           const BackwardRequest& request) {
  const std::span<const size_t> wanted = request.wanted;
  StatusOr<Tensors> pulled = AskRule(context, call, request);
  if (IsDeclined(pulled.status())) {
    const OpDef& def = call.op->def;
    const bool uneven = std::ranges::any_of(call.inputs, [](const TpTensor* x) {
      return x != nullptr && Contains(ShapeOf(*x), TP_UNKNOWN_DIM);
    });
    if (uneven && (def.derivative.exists() || def.decompose_all != nullptr)) {
      return Fail(TP_UNIMPLEMENTED,
                  "{} has no derivative for shapes that differ so between the "
                  "components; unpack the tensors",
                  call.op->name);
    }
    return Fail(TP_UNIMPLEMENTED,
                "{} has no derivative; give it one with with_derivative, or "
                "pass its inputs through stop_gradient",
                call.op->name);
  }
  if (!pulled.ok()) {
    return Prefixed(fmt::format("the derivative of {}", call.op->name),
                    pulled.status());
  }
  for (size_t i = 0; i < wanted.size(); ++i) {
    TensorRef& cotangent = (*pulled)[i];
    auto fit = Conform(context, std::move(cotangent), call.input(wanted[i]));
    if (!fit.ok()) {
      return Prefixed(fmt::format("the derivative of {} for input {}",
                                  call.op->name, wanted[i]),
                      fit.status());
    }
    cotangent = *std::move(fit);
  }
  return pulled;
}

Scope ScopeOn(const Context& context, const Tensor& tensor) {
  // Threads may each make one, since a fork could leave a lock held.
  static constinit std::atomic<const Call*> no_call = nullptr;
  if (no_call == nullptr) {
    auto made = std::make_unique<Call>(BuiltIn<"copy">());
    const Call* none = nullptr;
    if (no_call.compare_exchange_strong(none, made.get()))
      std::ignore = made.release();
  }
  return {context, *no_call.load(), RunOnValues, &tensor.home()};
}

StatusOr<TensorRef> ZerosLike(const Context& context, const Tensor& tensor) {
  constexpr int64_t kZero[2] = {};
  if (tensor.is_scalar()) return Tensor::Scalar(tensor.dtype, kZero);
  const Scope s = ScopeOn(context, tensor);
  return s.ZerosLike(s.Of(&tensor)).value();
}

StatusOr<TensorRef> Unshared(const Context& context, TensorRef tensor) {
  if (!tensor || tensor->CanDonate()) return tensor;
  const Scope s = ScopeOn(context, *tensor);
  return s.Fresh(s.Of(tensor.get())).value();
}

StatusOr<TensorRef> Fitted(const Context& context, const Tensor& given,
                           const Tensor& value) {
  TP_RETURN_IF_ERROR(CheckDevice(given, value));
  if (!std::ranges::equal(given.dims(), value.dims(), Compatible)) {
    return WrongShape(given, value);
  }
  if (CategoryOf(given.dtype) > CategoryOf(value.dtype)) {
    return Fail(TP_UNIMPLEMENTED, "expected {}, but got {}",
                DtypeName(value.dtype), DtypeName(given.dtype));
  }
  const Scope s = ScopeOn(context, value);
  return s.Cast(s.Of(&given), value.dtype).value();
}

}  // namespace tensorplug
