#include "core/ops/narrowing.h"

#include <cmath>
#include <utility>

#include "core/ops/expr.h"
#include "core/tensor/scalar.h"

namespace tensorplug {
namespace {

// Whether some value of `from` fits in an integer of 64 bits, but not in `to`.
bool MayOverflow(DLDataType from, DLDataType to) {
  if (CategoryOf(to) != kIntegers || from == to) return false;
  if (CategoryOf(from) == kFloats) return from != tp::kFloat16;
  return CategoryOf(from) == kIntegers &&
         (from.bits >= 32 || (from.code == kDLInt && to.code == kDLUInt));
}

Expr CheckedCast(const Scope& s, const Expr& x) {
  const DLDataType to = Is<"astype">(s.call) ? s.call.dtype() : s.call.operands;
  return s.Run<"checked_cast">({x}, {to}, x.device());
}

// Whether input `i` is converted to a narrowed integer that it may not fit in:
// a uint32 beside a signed integer, or a float that is summed as an integer.
bool NeedsCheckedCast(const Call& call, size_t i) {
  const TpTensor* x = call.inputs[i];
  if (x == nullptr || call.op->input_param(i).kind > TP_OPERANDS ||
      call.op->GivesOnlyShape(i)) {
    return false;
  }
  const bool is_float = x->device != nullptr && CategoryOf(x->dtype) == kFloats;
  return (is_float || x->dtype == kUint32) &&
         MayOverflow(x->dtype, call.operands);
}

Expr WithCheckedOperands(const Scope& s) {
  std::vector<Expr> inputs;
  inputs.reserve(s.call.inputs.size());
  for (size_t i = 0; i < s.call.inputs.size(); ++i) {
    inputs.push_back(NeedsCheckedCast(s.call, i) ? CheckedCast(s, s.input(i))
                                                 : s.input(i));
  }
  return s.RunAll(*s.call.op, inputs, s.call.attrs)[0];
}

bool ScalarsFit(const Call& call, DLDataType dtype) {
  return std::ranges::all_of(call.inputs, [&](const TpTensor* x) {
    return x == nullptr || x->device != nullptr || ScalarFits(*x, dtype);
  });
}

Status CheckFitsFloat32(long double value) {
  if (!std::isfinite(value) || std::isfinite(static_cast<float>(value))) {
    return OkStatus();
  }
  return Fail(TP_OUT_OF_RANGE, "the value {} does not fit in float32",
              static_cast<double>(value));
}

// Refuses a float scalar that overflows float32, unless some tensor is a float.
// With no such tensor, the result may be float32 only because the device lacks
// float64.
Status CheckFloatScalars(const Call& call) {
  Status status;
  for (const TpTensor* x : call.inputs) {
    if (x == nullptr || CategoryOf(x->dtype) < kFloats) continue;
    if (x->device != nullptr) return OkStatus();
    status.Update(CheckFitsFloat32(RealPart(*x)));
    if (x->dtype == kComplex128) {
      status.Update(
          CheckFitsFloat32(static_cast<const double*>(x->payload)[1]));
    }
  }
  return status;
}

// For a range that is computed in floats, and then rounded to its dtype.
Status CheckFloatRange(const Call& call) {
  const double first = call.attrs[0].f;
  const auto steps = static_cast<double>(call.shape()[0] - 1);
  const double step =
      Is<"arange">(call)
          ? call.attrs[2].f
          : (call.attrs[1].f - first) /
                std::max(call.attrs[4].i != 0 ? steps : steps + 1, 1.0);
  const auto [least, limit] = call.dtype() == kInt32
                                  ? std::pair(-0x1p31, 0x1p31)
                                  : std::pair(0.0, 0x1p32);
  for (const double end : {first, first + steps * step}) {
    if (call.dtype() == kFloat32) {
      TP_RETURN_IF_ERROR(CheckFitsFloat32(end));
    } else if (std::isfinite(end) && (end <= least - 1 || end >= limit)) {
      return Fail(TP_OUT_OF_RANGE, "the value {} does not fit in {}", end,
                  DtypeName(call.dtype()));
    }
  }
  return OkStatus();
}

// Refuses an `arange` or a `linspace` that would wrap around, saturate or
// overflow in the narrowed dtype.
Status CheckRange(const Call& call) {
  if (call.shape()[0] == 0) return OkStatus();
  if (call.attrs[0].kind != TP_INT) return CheckFloatRange(call);
  const auto first = static_cast<uint64_t>(call.attrs[0].i);
  const auto step = static_cast<uint64_t>(call.attrs[2].i);
  for (const uint64_t end : {first, first + (call.shape()[0] - 1) * step}) {
    TP_RETURN_IF_ERROR(
        ConvertScalar(*Tensor::Scalar(kInt64, &end), call.dtype()).status());
  }
  return OkStatus();
}

}  // namespace

void NarrowDtypes(Call& call) {
  const Device& device = *call.device;
  // A bitcast is never narrowed: its result has as many bytes as its input.
  if (Is<"bitcast">(call)) return;
  const DLDataType asked = call.dtype();
  const DLDataType promoted = call.operands;
  const DLDataType operands = device.Narrowed(promoted);
  // A comparison with a large scalar is still exact, on the CPU.
  if (asked == kBool && !ScalarsFit(call, operands)) return;
  call.operands = operands;
  if (asked == promoted) call.dtype() = operands;
  for (TpAttr& attr : call.attrs) {
    if (attr.kind != TP_DTYPE) continue;
    if (attr.dtype == asked) call.dtype() = device.Narrowed(asked);
    attr.dtype = device.Narrowed(attr.dtype);
  }

  if (Is<"astype">(call)) {
    if (call.dtype() != asked && !call.input(0).is_scalar() &&
        MayOverflow(promoted, call.dtype())) {
      call.rewrite = [](const Scope& s) {
        return s.Run<"transfer">({CheckedCast(s, s.input(0))});
      };
    }
    return;
  }
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (promoted != operands && NeedsCheckedCast(call, i)) {
      call.rewrite = WithCheckedOperands;
    }
  }
}

Status NarrowResults(Call& call) {
  const Device& device = *call.device;
  const bool is_narrow = device.Narrowed(kInt64) != kInt64;
  call.narrow_indices =
      is_narrow && std::ranges::count(call.op->signature.inputs, TP_INDICES,
                                      &TpParam::kind) != 0;
  for (Result& result : call.results) {
    // NarrowDtypes has left no other int64 than that of indices.
    if (is_narrow && result.dtype == kInt64 && !Is<"bitcast">(call)) {
      result.dtype = kInt32;
      call.narrow_indices = true;
    }
    TP_RETURN_IF_ERROR(device.CheckHolds(result.dtype));
  }
  const bool for_float64 =
      (call.dtype() == kFloat32 || call.dtype() == kComplex64) &&
      !device.Holds(kFloat64);
  if (for_float64) TP_RETURN_IF_ERROR(CheckFloatScalars(call));
  const bool may_stand_in =
      (for_float64 && call.dtype() == kFloat32) ||
      (is_narrow && (call.dtype() == kInt32 || call.dtype() == kUint32));
  const bool is_range = Is<"arange">(call) || Is<"linspace">(call);
  return may_stand_in && is_range ? CheckRange(call) : OkStatus();
}

}  // namespace tensorplug
