#include "core/ops/rules.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <string>

#include "core/ops/host_scalars.h"
#include "core/tensor/scalar.h"

namespace tensorplug {
namespace {

// A host scalar changes the dtype of tensors only if it is of a higher
// category, and then to that category's default.
StatusOr<DLDataType> WithScalar(DLDataType tensors, DLDataType scalar,
                                const Device& device) {
  const bool any_tensor = tensors.lanes != 0;
  if (any_tensor && CategoryOf(tensors) >= CategoryOf(scalar)) return tensors;
  if (scalar == kFloat64) return device.default_float();
  if (any_tensor && CategoryOf(tensors) == kFloats) {
    return Promote(tensors, kComplex64);
  }
  return scalar;
}

}  // namespace

Status Promoted(Call& call) {
  DLDataType tensors{};
  DLDataType scalars{};
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const TpTensor* input = call.inputs[i];
    if (input == nullptr || call.op->input_param(i).kind > TP_OPERANDS) {
      continue;
    }
    if (input->device == nullptr) {
      if (scalars.lanes == 0 ||
          CategoryOf(input->dtype) > CategoryOf(scalars)) {
        scalars = input->dtype;
      }
    } else if (tensors.lanes == 0) {
      tensors = input->dtype;
    } else if (tensors != input->dtype) {
      TP_ASSIGN_OR_RETURN(tensors, Promote(tensors, input->dtype));
    }
  }
  if (scalars.lanes != 0) {
    TP_ASSIGN_OR_RETURN(tensors, WithScalar(tensors, scalars, *call.device));
  }
  call.operands = call.dtype() =
      tensors.lanes != 0 ? tensors : call.device->default_float();
  return OkStatus();
}

Status Floating(Call& call) {
  TP_RETURN_IF_ERROR(Promoted(call));
  if (CategoryOf(call.operands) >= kFloats) return OkStatus();
  TP_ASSIGN_OR_RETURN(const DLDataType wide,
                      Promote(call.operands, tp::kFloat16));
  call.operands = call.dtype() =
      call.device->Holds(wide) ? wide : call.device->default_float();
  return OkStatus();
}

Status Fractional(Call& call) {
  TP_RETURN_IF_ERROR(Promoted(call));
  if (CategoryOf(call.operands) < kFloats) {
    call.operands = call.dtype() = call.device->default_float();
  }
  return OkStatus();
}

Status Predicate(Call& call) {
  TP_RETURN_IF_ERROR(Promoted(call));
  call.dtype() = kBool;
  return OkStatus();
}

Status Comparison(Call& call) {
  TP_RETURN_IF_ERROR(Predicate(call));
  const std::span<const TpTensor*> pair(call.inputs.data(), 2);
  for (const TpTensor* input : pair) {
    if (input->device == nullptr && !ScalarFits(*input, call.operands)) {
      TP_ASSIGN_OR_RETURN(call.operands, Promote(call.operands, input->dtype));
    }
  }
  call.operands = DtypeForScalars(call, Fidelity::kRange);
  if (call.operands == kFloat64 && CategoryOf(pair[0]->dtype) == kIntegers &&
      CategoryOf(pair[1]->dtype) == kIntegers) {
    call.operands = {kDLInt, 128, 1};
  }
  return OkStatus();
}

Status Logical(Call& call) {
  call.operands = call.dtype() = kBool;
  return OkStatus();
}

Status LikeFirst(Call& call) {
  call.operands = call.dtype() = call.input(0).dtype;
  return OkStatus();
}

Status Accumulator(Call& call) {
  TP_RETURN_IF_ERROR(Promoted(call));
  if (CategoryOf(call.dtype()) > kIntegers) {
    return DtypeOr(call, 1, call.dtype());
  }
  return DtypeOr(call, 1, call.dtype().code == kDLUInt ? kUint64 : kInt64);
}

Status DtypeOr(Call& call, size_t i, DLDataType otherwise) {
  if (call.attrs[i].kind == TP_NONE) call.attrs[i] = tp::Attr(otherwise);
  call.operands = call.dtype() = call.attrs[i].dtype;
  return OkStatus();
}

Status Broadcast(Call& call) {
  Dims& shape = call.shape();
  for (const TpTensor* input : call.inputs) {
    if (input == nullptr) continue;
    if (shape.empty()) {
      for (const int64_t dim : ShapeOf(*input)) shape.push_back(dim);
    } else if (input->rank != 0) {
      TP_RETURN_IF_ERROR(BroadcastWith(shape, ShapeOf(*input)));
    }
  }
  return OkStatus();
}

Status SameShape(Call& call) {
  call.shape() = ToDims(call.input(0).dims());
  return OkStatus();
}

Status SameShapeAlongAxis(Call& call) {
  TP_RETURN_IF_ERROR(CanonicalAxis(call, 0, call.input(0).rank));
  return SameShape(call);
}

Status GivenShape(Call& call) {
  call.shape() = ToDims(IntsOf(call.attrs[0]));
  return CheckDims(call.shape());
}

Status CanonicalAxis(Call& call, size_t i, int64_t rank) {
  TP_ASSIGN_OR_RETURN(call.attrs[i].i, NormalizeAxis(call.attrs[i].i, rank));
  return OkStatus();
}

Status CanonicalAxisOrOnly(Call& call, size_t i) {
  const Tensor& x = call.input(0);
  if (call.attrs[i].kind != TP_NONE) return CanonicalAxis(call, i, x.rank);
  if (x.rank != 1) {
    return Invalid("an axis is needed for shape {}", ShapeText(x.dims()));
  }
  call.attrs[i] = tp::Attr(0);
  return OkStatus();
}

Status CanonicalAxes(Call& call, size_t i, int64_t rank) {
  if (call.attrs[i].kind == TP_NONE) {
    call.SetInts(i, AllAxes(rank));
    return OkStatus();
  }
  TP_ASSIGN_OR_RETURN(Dims axes, NormalizeAxes(IntsOf(call.attrs[i]), rank));
  std::sort(axes.begin(), axes.end());
  call.SetInts(i, axes);
  return OkStatus();
}

Status CanonicalLevel(TpAttr& level, int depth) {
  if (level.i < -depth || level.i >= depth) {
    return Fail(TP_OUT_OF_RANGE,
                "level {} is out of range for a mesh of depth {}", level.i,
                depth);
  }
  if (level.i < 0) level.i += depth;
  return OkStatus();
}

Status CanonicalChoice(Call& call, size_t i,
                       std::initializer_list<const char*> choices) {
  const auto given = absl::StripAsciiWhitespace(call.attrs[i].string);
  for (const char* choice : choices) {
    if (!absl::EqualsIgnoreCase(given, choice)) continue;
    call.attrs[i].string = choice;
    return OkStatus();
  }
  const auto* last = choices.end() - 1;
  return Invalid(
      "{} must be {} or {}, not `{:.40}`", call.op->signature.attrs[i]->name,
      absl::StrJoin(choices.begin(), last, ", "), *last, std::string(given));
}

Status CheckScalar(const Call& call, size_t i) {
  if (call.input(i).rank == 0) return OkStatus();
  return Invalid("{} must be a scalar, but has shape {}",
                 call.op->input_param(i).name, ShapeText(call.input(i).dims()));
}

Status CheckRankAtLeast(const Tensor& x, int32_t rank) {
  if (x.rank >= rank) return OkStatus();
  return Invalid("needs rank {} or more, but got shape {}", rank,
                 ShapeText(x.dims()));
}

}  // namespace tensorplug
