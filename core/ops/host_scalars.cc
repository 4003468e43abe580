#include "core/ops/host_scalars.h"

#include <cmath>
#include <limits>

#include "core/ops/expr.h"
#include "core/tensor/scalar.h"

namespace tensorplug {
namespace {

// `dtype` is float16, bfloat16, float32 or complex64.
bool KeepsNumber(DLDataType dtype, double number, Fidelity fidelity) {
  using Single = std::numeric_limits<float>;
  const bool is_float16 = dtype == tp::kFloat16;
  const double size = std::abs(number);
  if (size == 0 || !std::isfinite(size)) return true;
  if (size < (is_float16 ? 0x1p-14 : Single::min()) ||
      size > (is_float16 ? 65504 : Single::max())) {
    return false;
  }
  if (fidelity == Fidelity::kRange || dtype.bits > 16) return true;
  int exponent = 0;
  const double digits =
      std::ldexp(std::frexp(size, &exponent), is_float16 ? 11 : 8);
  return digits == std::trunc(digits);
}

bool KeepsScalars(DLDataType dtype, const Call& call, Fidelity fidelity) {
  for (const TpTensor* input : call.inputs) {
    if (input == nullptr || input->device != nullptr) continue;
    const auto* parts = static_cast<const double*>(input->payload);
    const bool is_integer = CategoryOf(input->dtype) < kFloats;
    const double real =
        is_integer ? static_cast<double>(RealPart(*input)) : parts[0];
    if (!KeepsNumber(dtype, real, fidelity) ||
        (input->dtype == kComplex128 &&
         !KeepsNumber(dtype, parts[1], fidelity))) {
      return false;
    }
  }
  return true;
}

Expr InWiderDtype(const Scope& s) {
  const DLDataType wide = DtypeForScalars(s.call, Fidelity::kDigits);
  const auto widened = [&](size_t i) {
    return s.call.input(i).is_scalar() ? s.input(i) : s.Cast(s.input(i), wide);
  };
  const Expr operands[] = {widened(0), widened(1)};
  return s.Narrow(s.Run(*s.call.op, operands, {}));
}

}  // namespace

DLDataType DtypeForScalars(const Call& call, Fidelity fidelity) {
  DLDataType dtype = call.operands;
  while ((CategoryOf(dtype) & kInexact) != 0 && RealDtype(dtype) != kFloat64 &&
         !KeepsScalars(dtype, call, fidelity)) {
    DLDataType wider = dtype == kComplex64 ? kComplex128 : kFloat64;
    if (dtype.bits == 16) wider = kFloat32;
    if (!call.device->Holds(wider)) break;
    dtype = wider;
  }
  return dtype;
}

void WidenForScalars(Call& call) {
  if (DtypeForScalars(call, Fidelity::kDigits) != call.operands) {
    call.rewrite = InWiderDtype;
  }
}

}  // namespace tensorplug
