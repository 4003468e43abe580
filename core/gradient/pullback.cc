#include "core/gradient/pullback.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "core/dispatch/dispatch.h"
#include "core/gradient/movement.h"
#include "core/ops/backward.h"

namespace tensorplug {
namespace {

// A tape keeps only the type of a value that a row says it does not read.
StatusOr<TensorRef> RunOnValues(const Context& context, Call& call) {
  for (const TpTensor* input : call.inputs) {
    if (input != nullptr && input->payload == nullptr &&
        !Tensor::From(input)->traced() && tp_num_elements(input) != 0) {
      return Fail(TP_INTERNAL,
                  "it gives {} a value that it did not ask to save",
                  call.op->name);
    }
  }
  return Dispatch(context, call);
}

Reads ReadsOf(const Call& call) {
  const std::optional<Action> action = ActionOf(*call.op);
  if (action == Action::kWithDerivative) return kReadsAll;
  const Derivative& derivative = call.op->row.derivative;
  return action || derivative.rule == nullptr ? kReadsNothing
                                              : derivative.reads;
}

Status Missing(const Call& call) {
  return Fail(TP_UNIMPLEMENTED,
              "{} has no derivative; give it one with with_derivative, or pass "
              "its inputs through stop_gradient",
              call.op->name);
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
  const OnDeviceOf s(context, input);
  Expr g = s(cotangent.get());
  if (CategoryOf(g.dtype()) == kComplexes &&
      CategoryOf(input.dtype) != kComplexes) {
    g = s->Run<"real">({g});
  }
  return s->SumLike(s->Cast(g, input.dtype), s(&input)).value();
}

StatusOr<Tensors> AskRule(const Context& context, const Call& call,
                          std::span<const TensorRef> results,
                          std::span<const TensorRef> cotangents,
                          std::span<const size_t> wanted) {
  Tensors pulled;
  for (const size_t i : wanted) {
    const Backward backward(context, call, RunOnValues, results, cotangents, i);
    TP_ASSIGN_OR_RETURN(pulled.emplace_back(),
                        call.op->row.derivative.rule(backward).value());
  }
  return pulled;
}

StatusOr<Tensors> AskCallback(const Context& context, const Call& call,
                              std::span<const TensorRef> results,
                              std::span<const TensorRef> cotangents,
                              std::span<const size_t> wanted) {
  const auto num_inputs = static_cast<size_t>(call.attrs[0].i);
  Tensors filled(cotangents.begin(), cotangents.end());
  std::vector<const TpTensor*> arguments;
  for (size_t i = 0; i < filled.size(); ++i) {
    if (!filled[i]) {
      TP_ASSIGN_OR_RETURN(filled[i], ZerosLike(context, *results[i]));
    }
    TP_ASSIGN_OR_RETURN(filled[i], Unshared(context, std::move(filled[i])));
    arguments.push_back(filled[i].get());
  }
  arguments.insert(arguments.end(), call.inputs.begin(),
                   call.inputs.begin() + num_inputs);
  for (const TensorRef& result : results) arguments.push_back(result.get());
  TP_ASSIGN_OR_RETURN(const Tensors all,
                      (*call.callback)(context, arguments, num_inputs));
  Tensors pulled;
  for (const size_t i : wanted) pulled.push_back(all[i]);
  return pulled;
}

}  // namespace

bool AnyDifferentiable(std::span<const TensorRef> tensors) {
  return std::ranges::any_of(tensors, [](const TensorRef& tensor) {
    return IsDifferentiable(tensor->dtype);
  });
}

Status CheckDifferentiable(const Tensor& tensor) {
  if (IsDifferentiable(tensor.dtype)) return OkStatus();
  return Fail(TP_UNIMPLEMENTED,
              "only floats and complex numbers have derivatives, not {}",
              DtypeName(tensor.dtype));
}

bool DependsOn(const Call& call, size_t i) {
  if (ActionOf(*call.op) == Action::kWithDerivative) {
    return std::cmp_less(i, call.attrs[0].i);
  }
  return !call.op->GivesOnlyShape(i) &&
         (call.op->row.derivative.ignored >> std::min<size_t>(i, 7) & 1) == 0;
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
                           std::span<const TensorRef> results,
                           std::span<const TensorRef> cotangents,
                           std::span<const size_t> wanted, Replicas replicas) {
  StatusOr<Tensors> pulled = Declined();
  if (IsMovement(call)) {
    pulled = MoveBack(context, call, results, cotangents, wanted, replicas);
  } else if (ActionOf(*call.op) == Action::kWithDerivative) {
    pulled = AskCallback(context, call, results, cotangents, wanted);
  } else if (call.op->row.derivative.rule != nullptr) {
    pulled = AskRule(context, call, results, cotangents, wanted);
  }
  if (IsDeclined(pulled.status())) return Missing(call);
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

OnDeviceOf::OnDeviceOf(const Context& context, const Tensor& tensor)
    : call_(BuiltIn<"copy">()), scope_(context, call_, RunOnValues) {
  call_.device = &tensor.home();
}

StatusOr<TensorRef> ZerosLike(const Context& context, const Tensor& tensor) {
  constexpr int64_t kZero[2] = {};
  if (tensor.is_scalar()) return Tensor::Scalar(tensor.dtype, kZero);
  const OnDeviceOf s(context, tensor);
  return s->ZerosLike(s(&tensor)).value();
}

StatusOr<TensorRef> Unshared(const Context& context, TensorRef tensor) {
  if (!tensor || tensor->CanDonate()) return tensor;
  const OnDeviceOf s(context, *tensor);
  return s->Fresh(s(tensor.get())).value();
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
  const OnDeviceOf s(context, value);
  return s->Cast(s(&given), value.dtype).value();
}

}  // namespace tensorplug
