// Functions of real numbers, from exp, log, sin, cos and sqrt. Each is arranged
// so that nothing cancels or overflows where its result does not.

#include <numbers>

#include "core/ops/decompositions/row.h"

namespace tensorplug::decompositions {
namespace {

using std::numbers::ln2;
using std::numbers::pi;

// From here on, adding 1 to a square changes nothing.
constexpr double kHuge = 0x1p28;

// An odd function, from what `Positive` gives for a magnitude.
template <Expr (*Positive)(const Scope&, const Expr&)>
Expr Odd(const Scope& s, const Expr& x) {
  const Expr y = Positive(s, s.Run<"abs">({x}));
  return s.Where(0 < x, y, s.Where(x < 0, -y, x));
}

// In these two, the quotient undoes the rounding of a number near 1 (Kahan).
Expr Expm1(const Scope& s, const Expr& x) {
  const Expr u = s.Run<"exp">({x});
  const Expr y = u + -1;
  return s.Where(u == 1, x, s.Where(x * x < 1, y * (x / s.Run<"log">({u})), y));
}

Expr Log1p(const Scope& s, const Expr& x) {
  const Expr u = x + 1;
  const Expr y = s.Run<"log">({u});
  return s.Where(u == 1, x, s.Where(u < kInfinity, y * (x / (u + -1)), y));
}

// A result within rounding of a whole number becomes that number, so that the
// powers of the base are exact.
template <int kBase>
Expr LogToBase(const Scope& s, const Expr& x) {
  const Expr y = s.Run<"log">({x}) / (kBase == 2 ? ln2 : std::numbers::ln10);
  const Expr whole = s.Run<"floor">({y + 0.5});
  const Expr error = (y - whole) / whole;
  return s.Where(error * error < (IsDouble(s) ? 0x1p-103 : 0x1p-45), whole, y);
}

Expr Tan(const Scope& s, const Expr& x) {
  return s.Run<"sin">({x}) / s.Run<"cos">({x});
}

// exp(x) / 2, also where exp(x) itself overflows.
Expr HalfExp(const Scope& s, const Expr& x) {
  const Expr root = s.Run<"exp">({x * 0.5});
  return root * 0.5 * root;
}

Expr Sinh(const Scope& s, const Expr& size) {
  const Expr t = s.Run<"expm1">({size});
  return s.Where(size < 80, (t + t / (t + 1)) * 0.5, HalfExp(s, size));
}

Expr Cosh(const Scope& s, const Expr& x) {
  const Expr half = HalfExp(s, s.Run<"abs">({x}));
  return half + 0.25 / half;
}

Expr Tanh(const Scope& s, const Expr& size) {
  const Expr t = s.Run<"expm1">({size * -2});
  return t / (-2 - t);
}

Expr Asinh(const Scope& s, const Expr& size) {
  const Expr square = size * size;
  const Expr rest = square / (s.Run<"sqrt">({square + 1}) + 1);
  return s.Where(size < kHuge, s.Run<"log1p">({size + rest}),
                 s.Run<"log">({size}) + ln2);
}

Expr Acosh(const Scope& s, const Expr& x) {
  const Expr t = x + -1;
  const Expr root = s.Run<"sqrt">({t}) * s.Run<"sqrt">({x + 1});
  return s.Where(x < kHuge, s.Run<"log1p">({t + root}),
                 s.Run<"log">({x}) + ln2);
}

Expr Atanh(const Scope& s, const Expr& size) {
  return s.Run<"log1p">({size * 2 / (1 - size)}) * 0.5;
}

// The Taylor series, of half of an angle of at most pi / 4.
Expr Atan(const Scope& s, const Expr& size) {
  const Expr is_steep = 1 < size;
  const Expr slope = s.Where(is_steep, 1 / size, size);
  const Expr twice = slope * 2 / (s.Run<"sqrt">({slope * slope + 1}) + 1);
  const Expr angle =
      twice * OddSeries(twice * twice * -0.25, 1, IsDouble(s) ? 20 : 8);
  return s.Where(is_steep, pi / 2 - angle, angle);
}

Expr Asin(const Scope& s, const Expr& x) {
  return s.Run<"atan">({x / s.Run<"sqrt">({(1 - x) * (1 + x)})});
}

Expr Acos(const Scope& s, const Expr& x) {
  return s.Run<"atan">({s.Run<"sqrt">({(1 - x) / (1 + x)})}) * 2;
}

// Two zeros have the slope 0, and two infinities 1.
Expr Atan2(const Scope& s, const Expr& y, const Expr& x) {
  const Expr rise = s.Run<"abs">({y});
  const Expr run = s.Run<"abs">({x});
  const Expr angle = s.Run<"atan">(
      {s.Where(rise == run, s.Where(0 < rise, 1, rise), rise / run)});
  return s.Run<"copysign">(
      {s.Where(s.Run<"signbit">({x}), pi - angle, angle), y});
}

// Least-squares fits. Below 1, erf(x) / x is a polynomial in x * x. From there
// on, erfc(x) * exp(x * x) is one in (x - 2) / (x + 2).
constexpr double kErfNear32[] = {1.1283791658815026,   -0.3761262690358044,
                                 0.11283597463488053,  -0.026854328796067244,
                                 0.005189311942686617, -0.0008018854992786387,
                                 7.882497110086663e-05};
constexpr double kErfFar32[] = {0.25539689369109814, -0.42714357712085693,
                                0.24195168390544763, -0.0788958799775907};
constexpr double kErfNear64[] = {
    1.1283791670955126,      -0.37612638903183543,    0.1128379167094513,
    -0.026866170643256995,   0.005223977607269946,    -0.0008548325982543225,
    0.00012055295112667001,  -1.4924740785377576e-05, 1.6447471190594618e-06,
    -1.6208829856810202e-07, 1.3721520406351094e-08,  -7.798543850549947e-10};
constexpr double kErfFar64[] = {
    0.25539567631050697,    -0.4271858474139541,   0.24165819424099047,
    -0.07897858103331752,   0.003732892542492904,  0.006997464473839425,
    -0.0008471376961023513, -0.000982065231532861, 4.3061293680800497e-05,
    0.0001742858891351051,  3.324181050303705e-05, -1.1523827205348229e-05};

Expr Erf(const Scope& s, const Expr& x) {
  using Fit = std::span<const double>;
  const Expr square = x * x;
  const Expr near =
      x * Polynomial(square, IsDouble(s) ? Fit(kErfNear64) : Fit(kErfNear32));
  const Expr u = -4 / (s.Run<"abs">({x}) + 2) + 1;
  const Expr tail =
      s.Run<"exp">({-square}) *
      Polynomial(u, IsDouble(s) ? Fit(kErfFar64) : Fit(kErfFar32));
  return s.Where(square < 1, near, s.Where(x < 0, tail + -1, 1 - tail));
}

// An infinity wins even over NaN.
Expr Hypot(const Scope& s, const Expr& x, const Expr& y) {
  const Expr a = s.Run<"abs">({x});
  const Expr b = s.Run<"abs">({y});
  const Expr is_less = a < b;
  const Expr greater = s.Where(is_less, b, a);
  const Expr lesser = s.Where(is_less, a, b);
  const Expr ratio = s.Where(lesser == 0, 0, lesser / greater);
  return s.Where((a == kInfinity) | (b == kInfinity), kInfinity,
                 greater * s.Run<"sqrt">({ratio * ratio + 1}));
}

Expr LogAddExp(const Scope& s, const Expr& a, const Expr& b) {
  const Expr is_less = a < b;
  const Expr greater = s.Where(is_less, b, a);
  const Expr lag = s.Where(a == b, 0, s.Where(is_less, a, b) - greater);
  return greater + s.Run<"log1p">({s.Run<"exp">({lag})});
}

constexpr Row kFunctionRows[] = {
    {"expm1", kFloats, OfOne<Expm1>},
    {"log1p", kFloats, OfOne<Log1p>},
    {"log2", kFloats, OfOne<LogToBase<2>>},
    {"log10", kFloats, OfOne<LogToBase<10>>},
    {"tan", kFloats, OfOne<Tan>},
    {"sinh", kFloats, OfOne<Odd<Sinh>>},
    {"cosh", kFloats, OfOne<Cosh>},
    {"tanh", kFloats, OfOne<Odd<Tanh>>},
    {"asinh", kFloats, OfOne<Odd<Asinh>>},
    {"acosh", kFloats, OfOne<Acosh>},
    {"atanh", kFloats, OfOne<Odd<Atanh>>},
    {"atan", kFloats, OfOne<Odd<Atan>>},
    {"asin", kFloats, OfOne<Asin>},
    {"acos", kFloats, OfOne<Acos>},
    {"atan2", kFloats, OfTwo<Atan2>},
    {"erf", kFloats, OfOne<Erf>},
    {"hypot", kFloats, OfTwo<Hypot>},
    {"logaddexp", kFloats, OfTwo<LogAddExp>},
};

}  // namespace

Rows Functions() { return kFunctionRows; }

}  // namespace tensorplug::decompositions
