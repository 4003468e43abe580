// Ops on the bits and truth values of each element, comparisons, and `where`.

#include <limits>

#include "core/ops/map.h"

namespace tensorplug {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

constexpr OpDef Logic(const char* signature, const char* doc, Category accepts,
                      Rule dtype = Promoted,
                      Expr (*decompose)(const Scope&) = nullptr) {
  return Map(signature, doc,
             {.accepts = accepts, .dtype = dtype, .decompose = decompose});
}

// Compares the magnitude of a float, or of both parts of a complex number, with
// infinity. For an integer, which equals itself, `Otherwise` gives the constant
// answer.
template <OpName Name, OpName Join, OpName Otherwise>
Expr AgainstInfinity(const Scope& s) {
  const Expr x = s.input(0);
  if (CategoryOf(x.dtype()) < kFloats) return s.Run<Otherwise>({x, x});
  const auto test = [&](const Expr& part) {
    return s.Run<Name>({s.Run<"abs">({part}), kInfinity});
  };
  if (!IsComplex(x)) return test(x);
  return s.Run<Join>({test(s.Run<"real">({x})), test(s.Run<"imag">({x}))});
}

// Integers are compared with zero, which spares a copy of them as floats.
Status SignbitDtype(Call& call) {
  TP_RETURN_IF_ERROR(Floating(call));
  call.dtype() = kBool;
  const Tensor& x = call.input(0);
  if (!x.is_scalar() && CategoryOf(x.dtype) == kIntegers) {
    call.rewrite = [](const Scope& s) {
      return s.Run<"less">({s.input(0), 0});
    };
  }
  return OkStatus();
}

Expr WhereBackward(const Backward& b) {
  return b.wrt == 1 ? b.Where(b.input(0), b.cotangent(), 0)
                    : b.Where(b.input(0), 0, b.cotangent());
}

constexpr OpDef kLogic[] = {
    Logic("bitwise_and(x1, x2, /)", "x1 & x2.", kBits),
    Logic("bitwise_or(x1, x2, /)", "x1 | x2.", kBits),
    Logic("bitwise_xor(x1, x2, /)", "x1 ^ x2.", kBits),
    Logic("bitwise_invert(x, /)", "~x.", kBits),
    Logic("bitwise_left_shift(x1, x2, /)",
          "x1 << x2; a negative or too large count shifts every bit out.",
          kIntegers),
    Logic("bitwise_right_shift(x1, x2, /)",
          "x1 >> x2; a negative or too large count shifts every bit out.",
          kIntegers),
    Logic("logical_and(x1, x2, /)", "Whether both are non-zero.", kBools,
          Logical, SameAs<"bitwise_and">),
    Logic("logical_or(x1, x2, /)", "Whether either is non-zero.", kBools,
          Logical, SameAs<"bitwise_or">),
    Logic("logical_xor(x1, x2, /)", "Whether just one is non-zero.", kBools,
          Logical, SameAs<"bitwise_xor">),
    Logic("logical_not(x, /)", "Whether x is zero.", kBools, Logical,
          [](const Scope& s) { return s.Run<"bitwise_invert">({s.input(0)}); }),

    Logic("equal(x1, x2, /)", "x1 == x2.", kAnyDtype, Comparison),
    Logic("not_equal(x1, x2, /)", "x1 != x2.", kAnyDtype, Comparison),
    Logic("less(x1, x2, /)", "x1 < x2.", kComparable, Comparison),
    Logic("less_equal(x1, x2, /)", "x1 <= x2.", kComparable, Comparison),
    Logic("greater(x1, x2, /)", "x1 > x2.", kComparable, Comparison,
          Swapped<"less">),
    Logic("greater_equal(x1, x2, /)", "x1 >= x2.", kComparable, Comparison,
          Swapped<"less_equal">),
    Logic("isnan(x, /)", "Whether x is NaN.", kComputed, Predicate,
          [](const Scope& s) { return s.input(0) != s.input(0); }),
    Logic("isinf(x, /)", "Whether x is infinite.", kComputed, Predicate,
          AgainstInfinity<"equal", "bitwise_or", "not_equal">),
    Logic("isfinite(x, /)", "Whether x is neither infinite nor NaN.", kComputed,
          Predicate, AgainstInfinity<"less", "bitwise_and", "equal">),
    Logic("signbit(x, /)", "Whether the sign bit of x is set.", kFloats,
          SignbitDtype),

    {.signature = "where(condition: mask, x1, x2, /)",
     .doc = "x1 where condition is true, and x2 elsewhere.",
     .derivative = {WhereBackward, kReadsIndices},
     .samples = "[] [] []; [0] [0] [0]; [5, 13] [5, 13] [5, 13]; "
                "[3, 1] [4] []; [2, 1, 3, 1, 2] [3, 1, 2, 1] [3, 2, 1]; "
                "[65537] [65537] [65537]; [65537] [] [65537]; "
                "[65537] [65537] [1]; [2] [32769, 2] [32769, 1]"},
};

}  // namespace

std::span<const OpDef> LogicOps() { return kLogic; }

}  // namespace tensorplug
