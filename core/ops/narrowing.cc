#include "core/ops/narrowing.h"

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

bool IsUint32Operand(const Call& call, size_t i) {
  return call.inputs[i] != nullptr && call.inputs[i]->dtype == kUint32 &&
         call.op->input_param(i).kind <= TP_OPERANDS;
}

// For uint32 beside a signed integer, which int32 may not be wide enough for.
Expr WithSignedOperands(const Scope& s) {
  std::vector<Expr> inputs;
  for (size_t i = 0; i < s.call.inputs.size(); ++i) {
    inputs.push_back(IsUint32Operand(s.call, i) ? CheckedCast(s, s.input(i))
                                                : s.input(i));
  }
  return s.RunAll(*s.call.op, inputs, s.call.attrs)[0];
}

bool ScalarsFit(const Call& call, DLDataType dtype) {
  return std::ranges::all_of(call.inputs, [&](const TpTensor* x) {
    return x == nullptr || x->device != nullptr || ScalarFits(*x, dtype);
  });
}

// An `arange` of integers would wrap around.
Status CheckRange(const Call& call) {
  if (call.attrs[0].kind != TP_INT || call.shape()[0] == 0) return OkStatus();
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
  // Its result has as many bytes as its input.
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
    if (promoted != operands && operands == kInt32 &&
        IsUint32Operand(call, i)) {
      call.rewrite = WithSignedOperands;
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
  const bool may_stand_in =
      is_narrow && (call.dtype() == kInt32 || call.dtype() == kUint32);
  return may_stand_in && Is<"arange">(call) ? CheckRange(call) : OkStatus();
}

}  // namespace tensorplug
