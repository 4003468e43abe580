// Copying a tensor, and converting it to another dtype.

#include "core/ops/map.h"

namespace tensorplug {
namespace {

Status BitcastDtype(Call& call) {
  TP_RETURN_IF_ERROR(Promoted(call));
  call.dtype() = call.attrs[0].dtype;
  if (call.dtype() == call.operands)
    call.rewrite = [](const Scope& s) { return s.Run<"copy">({s.input(0)}); };
  if (call.operands != kBool && call.dtype() != kBool) return OkStatus();
  return Fail(TP_UNIMPLEMENTED,
              "the bits of a bool are unspecified; use astype");
}

Status BitcastShape(Call& call) {
  TP_RETURN_IF_ERROR(SameShape(call));
  const int64_t from = ItemSize(call.operands);
  const int64_t to = ItemSize(call.dtype());
  Dims& shape = call.shape();
  if (from == to || (!shape.empty() && shape.back() == TP_UNKNOWN_DIM)) {
    return OkStatus();
  }
  if (shape.empty() || (to > from && shape.back() % (to / from) != 0)) {
    return Invalid(
        "the last axis of {} in shape {} does not hold a whole number of {}",
        DtypeName(call.operands), ShapeText(shape), DtypeName(call.dtype()));
  }
  if (to < from) return Multiply(shape.back(), from / to);
  shape.back() /= to / from;
  return OkStatus();
}

// A cast between integers of one width wraps, and so keeps the bits.
Expr BitcastOfIntegers(const Scope& s) {
  const DLDataType from = s.call.operands;
  const DLDataType to = s.call.dtype();
  const bool wraps = from.bits == to.bits && CategoryOf(from) == kIntegers &&
                     CategoryOf(to) == kIntegers;
  return wraps ? s.Narrow(s.input(0)) : Declined();
}

constexpr OpDef kConversion[] = {
    Map("copy(x, /)", "A dense copy of x.",
        {.identity = SameValue, .derivative = kPassThrough}),
    {.signature = "astype(x, dtype: dtype, /)",
     .doc = "x converted to dtype. Floats round to nearest even, and are "
            "truncated to integers.",
     .dtype =
         [](Call& call) {
           TP_RETURN_IF_ERROR(Promoted(call));
           call.dtype() = call.attrs[0].dtype;
           if (CategoryOf(call.operands) == kComplexes &&
               (CategoryOf(call.dtype()) & kNumbers) != 0) {
             return Fail(TP_UNIMPLEMENTED,
                         "{} to {} would drop the imaginary part; use real",
                         DtypeName(call.operands), DtypeName(call.dtype()));
           }
           return OkStatus();
         },
     .identity = SameValue,
     .derivative = kPassThrough,
     .samples = "[] dtype=float32; [0] dtype=float32; [3, 7] dtype=bool; "
                "[3, 7] dtype=int32; [19] dtype=int64; [19] dtype=float16; "
                "[19] dtype=bfloat16; [19] dtype=float64; "
                "[65537] dtype=float32"},

    {.signature = "bitcast(x, dtype: dtype, /)",
     .doc = "A copy of the bytes of x, as dtype. If that has another size, the "
            "last axis changes in length.",
     .dtype = BitcastDtype,
     .shape = BitcastShape,
     .axes =
         [](Axes& axes) {
           axes.call.dtype().bits == axes.call.operands.bits
               ? AlignedAxes(axes)
               : AllButLast<1>(axes);
         },
     .decompose = BitcastOfIntegers,
     .samples = "[1] dtype=uint8; [0] dtype=int32; [5, 8] dtype=int32; "
                "[3, 2, 8] dtype=uint64; [2, 4] dtype=int16; "
                "[2, 4] dtype=float32; [65540] dtype=uint32",
     .traits = TP_TRAIT_OWN_PRECISION | TP_TRAIT_FINITE_INPUTS},
};

}  // namespace

std::span<const OpDef> ConversionOps() { return kConversion; }

}  // namespace tensorplug
