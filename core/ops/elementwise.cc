// Ops that broadcast their inputs and work on each element alone.

#include <limits>

#include "core/ops/expr.h"
#include "core/ops/rules.h"
#include "core/tensor/scalar.h"

namespace tensorplug {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

constexpr const char* kUnarySamples =
    "[]; [0]; [7]; [3, 0, 2]; [5, 13]; [2, 3, 5]; [65535]; [65536]; [65537]";
constexpr const char* kBinarySamples =
    "[] []; [0] [0]; [7] [7]; [5, 13] [5, 13]; [3, 5] []; [] [4]; [4, 9] [9]; "
    "[3, 1, 5] [4, 1]; [2, 0] [1]; [2, 1, 3, 1, 2] [3, 1, 2, 1]; "
    "[65535] [65535]; [65536] [65536]; [65537] [65537]; [65537] []; "
    "[1] [65537]; [32769, 2] [2]";

// For functions that no hardware rounds correctly.
constexpr int32_t kApproximate = 8;

using Decomposition = Expr (*)(const Scope&);

// The samples follow from the signature, which names x or else x1 and x2.
constexpr Row Map(const char* signature, const char* doc, Category accepts,
                  Rule dtype = Promoted, Decomposition decompose = nullptr,
                  int32_t tolerance = 0) {
  const bool binary = std::string_view(signature).ends_with("x2, /)");
  return {.signature = signature,
          .doc = doc,
          .accepts = accepts,
          .dtype = dtype,
          .decompose = decompose,
          .samples = binary ? kBinarySamples : kUnarySamples,
          .tolerance = tolerance};
}

constexpr Row Function(const char* signature, const char* doc) {
  return Map(signature, doc, kFloats, Floating, nullptr, kApproximate);
}

constexpr Row Rounding(const char* signature, const char* doc) {
  return Map(signature, doc, kOrdered, Promoted, [](const Scope& s) {
    return CategoryOf(s.call.dtype) == kFloats ? Declined()
                                               : s.Fresh(s.input(0));
  });
}

// An integer can be compared with a scalar that its dtype cannot hold.
Status Comparison(Call& call) {
  TP_RETURN_IF_ERROR(Predicate(call));
  for (const TpTensor* input : call.inputs) {
    if (input->device == nullptr && !ScalarFits(*input, call.operands)) {
      TP_ASSIGN_OR_RETURN(call.operands, Promote(call.operands, input->dtype));
    }
  }
  return OkStatus();
}

template <OpName Name>
Expr Both(const Scope& s) {
  return s.Run<Name>({s.input(0), s.input(1)});
}

template <OpName Name>
Expr Swapped(const Scope& s) {
  return s.Run<Name>({s.input(1), s.input(0)});
}

template <OpName Name>
Expr WithItself(const Scope& s) {
  return s.Run<Name>({s.input(0), s.input(0)});
}

// Compares the magnitude of a float with infinity. For an integer, which equals
// itself, `Otherwise` gives the constant answer.
template <OpName Name, OpName Otherwise>
Expr AgainstInfinity(const Scope& s) {
  if (CategoryOf(s.call.operands) != kFloats) return WithItself<Otherwise>(s);
  return s.Run<Name>({s.Run<"abs">({s.input(0)}), kInfinity});
}

// A float keeps its dtype. A scalar bound that no integer of the dtype could
// pass is dropped.
Status ClipDtype(Call& call) {
  TP_RETURN_IF_ERROR(Promoted(call));
  const Tensor& x = call.input(0);
  if (!x.is_scalar() && CategoryOf(x.dtype) == CategoryOf(call.dtype) &&
      CategoryOf(x.dtype) == kFloats) {
    return LikeFirst(call);
  }
  for (const size_t i : {1, 2}) {
    const TpTensor* bound = call.inputs[i];
    if (bound != nullptr && bound->device == nullptr &&
        !ScalarFits(*bound, call.dtype) && (RealPart(*bound) < 0) == (i == 1)) {
      call.inputs[i] = nullptr;
    }
  }
  return OkStatus();
}

Expr Clip(const Scope& s) {
  Expr x = s.input(0);
  if (s.has(1)) x = s.Run<"maximum">({x, s.input(1)});
  if (s.has(2)) x = s.Run<"minimum">({x, s.input(2)});
  return s.has(1) || s.has(2) ? x : s.Fresh(x);
}

constexpr Row kRows[] = {
    Map("copy(x, /)", "A dense copy of x.", kAnyDtype),
    {.signature = "astype(x, dtype: dtype, /)",
     .doc = "x converted to dtype. Floats round to nearest even, and are "
            "truncated to integers.",
     .dtype =
         [](Call& call) {
           TP_RETURN_IF_ERROR(Promoted(call));
           call.dtype = call.attrs[0].dtype;
           return OkStatus();
         },
     .samples = "[] dtype=float32; [0] dtype=float32; [3, 7] dtype=bool; "
                "[3, 7] dtype=int32; [19] dtype=int64; [19] dtype=float16; "
                "[19] dtype=bfloat16; [19] dtype=float64; "
                "[65537] dtype=float32"},

    Map("abs(x, /)", "The absolute value.", kNumbers),
    Map("negative(x, /)", "-x.", kNumbers),
    Map("positive(x, /)", "+x.", kNumbers, Promoted,
        [](const Scope& s) { return s.Fresh(s.input(0)); }),
    Map("sign(x, /)", "-1, 0 or 1 by the sign of x; NaN stays.", kNumbers),
    Map("square(x, /)", "x * x.", kNumbers, Promoted, WithItself<"multiply">),
    Map(
        "reciprocal(x, /)", "1 / x.", kFloats, Fractional,
        [](const Scope& s) { return 1 / s.input(0); }, 2),
    Map("sqrt(x, /)", "The square root.", kFloats, Floating, nullptr, 2),
    Rounding("floor(x, /)", "The greatest integer not above x."),
    Rounding("ceil(x, /)", "The least integer not below x."),
    Rounding("trunc(x, /)", "x without its fraction."),
    Rounding("round(x, /)", "The nearest integer; ties go to the even one."),

    Function("exp(x, /)", "e to the power x."),
    Function("expm1(x, /)", "exp(x) - 1, accurate near 0."),
    Function("log(x, /)", "The natural logarithm."),
    Function("log1p(x, /)", "log(1 + x), accurate near 0."),
    Function("log2(x, /)", "The logarithm to base 2."),
    Function("log10(x, /)", "The logarithm to base 10."),
    Function("sin(x, /)", "The sine."),
    Function("cos(x, /)", "The cosine."),
    Function("tan(x, /)", "The tangent."),
    Function("asin(x, /)", "The inverse sine."),
    Function("acos(x, /)", "The inverse cosine."),
    Function("atan(x, /)", "The inverse tangent."),
    Function("sinh(x, /)", "The hyperbolic sine."),
    Function("cosh(x, /)", "The hyperbolic cosine."),
    Function("tanh(x, /)", "The hyperbolic tangent."),
    Function("asinh(x, /)", "The inverse hyperbolic sine."),
    Function("acosh(x, /)", "The inverse hyperbolic cosine."),
    Function("atanh(x, /)", "The inverse hyperbolic tangent."),
    Function("erf(x, /)", "The error function."),

    Map("add(x1, x2, /)", "x1 + x2.", kOrdered),
    Map("subtract(x1, x2, /)", "x1 - x2.", kNumbers),
    Map("multiply(x1, x2, /)", "x1 * x2.", kOrdered),
    Map("divide(x1, x2, /)", "x1 / x2.", kFloats, Fractional, nullptr, 2),
    Map("floor_divide(x1, x2, /)",
        "x1 / x2 rounded down; an integer divided by 0 gives 0.", kNumbers,
        Promoted, nullptr, 2),
    Map("remainder(x1, x2, /)",
        "What floor_divide leaves, with the sign of x2.", kNumbers, Promoted,
        nullptr, 2),
    Map("pow(x1, x2, /)",
        "x1 to the power x2; an integer exponent must not be negative.",
        kNumbers, Promoted, nullptr, 2 * kApproximate),
    Map("maximum(x1, x2, /)", "The greater of the two, or NaN.", kOrdered),
    Map("minimum(x1, x2, /)", "The lesser of the two, or NaN.", kOrdered),
    Function("atan2(x1, x2, /)", "The angle of the point (x2, x1)."),
    Function("hypot(x1, x2, /)", "sqrt(x1 * x1 + x2 * x2), without overflow."),
    Function("logaddexp(x1, x2, /)", "log(exp(x1) + exp(x2)), likewise."),
    Map("copysign(x1, x2, /)", "The magnitude of x1 with the sign of x2.",
        kFloats, Floating),
    Map("nextafter(x1, x2, /)", "The float next to x1, towards x2.", kFloats,
        Floating),

    Map("bitwise_and(x1, x2, /)", "x1 & x2.", kBits),
    Map("bitwise_or(x1, x2, /)", "x1 | x2.", kBits),
    Map("bitwise_xor(x1, x2, /)", "x1 ^ x2.", kBits),
    Map("bitwise_invert(x, /)", "~x.", kBits),
    Map("bitwise_left_shift(x1, x2, /)",
        "x1 << x2; a negative or too large count shifts every bit out.",
        kIntegers),
    Map("bitwise_right_shift(x1, x2, /)",
        "x1 >> x2; a negative or too large count shifts every bit out.",
        kIntegers),
    Map("logical_and(x1, x2, /)", "Whether both are non-zero.", kBools, Logical,
        Both<"bitwise_and">),
    Map("logical_or(x1, x2, /)", "Whether either is non-zero.", kBools, Logical,
        Both<"bitwise_or">),
    Map("logical_xor(x1, x2, /)", "Whether just one is non-zero.", kBools,
        Logical, Both<"bitwise_xor">),
    Map("logical_not(x, /)", "Whether x is zero.", kBools, Logical,
        [](const Scope& s) { return s.Run<"bitwise_invert">({s.input(0)}); }),

    Map("equal(x1, x2, /)", "x1 == x2.", kOrdered, Comparison),
    Map("not_equal(x1, x2, /)", "x1 != x2.", kOrdered, Comparison),
    Map("less(x1, x2, /)", "x1 < x2.", kOrdered, Comparison),
    Map("less_equal(x1, x2, /)", "x1 <= x2.", kOrdered, Comparison),
    Map("greater(x1, x2, /)", "x1 > x2.", kOrdered, Comparison,
        Swapped<"less">),
    Map("greater_equal(x1, x2, /)", "x1 >= x2.", kOrdered, Comparison,
        Swapped<"less_equal">),
    Map("isnan(x, /)", "Whether x is NaN.", kOrdered, Predicate,
        WithItself<"not_equal">),
    Map("isinf(x, /)", "Whether x is infinite.", kOrdered, Predicate,
        AgainstInfinity<"equal", "not_equal">),
    Map("isfinite(x, /)", "Whether x is neither infinite nor NaN.", kOrdered,
        Predicate, AgainstInfinity<"less", "equal">),
    Map("signbit(x, /)", "Whether the sign bit of x is set.", kFloats,
        [](Call& call) {
          TP_RETURN_IF_ERROR(Floating(call));
          call.dtype = kBool;
          return OkStatus();
        }),

    {.signature = "where(condition: mask, x1, x2, /)",
     .doc = "x1 where condition is true, and x2 elsewhere.",
     .samples = "[] [] []; [0] [0] [0]; [5, 13] [5, 13] [5, 13]; "
                "[3, 1] [4] []; [2, 1, 3, 1, 2] [3, 1, 2, 1] [3, 2, 1]; "
                "[65537] [65537] [65537]; [65537] [] [65537]; "
                "[65537] [65537] [1]; [2] [32769, 2] [32769, 1]"},
    {.signature = "clip(x, /, min = None, max = None)",
     .doc = "x, but no less than min and no greater than max.",
     .accepts = kNumbers,
     .dtype = ClipDtype,
     .decompose = Clip,
     .samples = "[7] [7] [7]; [3, 5] [] None; [3, 5] None [5]; [4] None None; "
                "[0] [] []; [65537] [] [65537]"},
};

}  // namespace

std::span<const Row> ElementwiseRows() { return kRows; }

}  // namespace tensorplug
