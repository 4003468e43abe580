// Ops on complex numbers, from their parts and from complex exp, log, sin, cos
// and sqrt. The inverse functions follow Kahan, "Branch Cuts for Complex
// Elementary Functions", 1987.

#include <numbers>

#include "core/ops/decompositions/row.h"

namespace tensorplug::decompositions {
namespace {

// The parts lie side by side in memory.
template <int kIndex>
Expr Part(const Scope& s) {
  const Expr both = s.Run<"bitcast">({s.Flat(s.input(0))}, {s.call.dtype()});
  return s.Fresh(
      Reshaped(s, s.Run<"slice">({both}, {kIndex, kEnd, 2}), s.call.shape()));
}

Expr FromParts(const Scope& s) {
  const auto column = [&](size_t i) {
    return Reshaped(s,
                    s.Run<"broadcast_to">({s.input(i)}, {Ints(s.call.shape())}),
                    {CountOf(s.call.shape()), 1});
  };
  const Expr both = s.Run<"concat">({column(0), column(1)}, {1});
  return Reshaped(s, s.Run<"bitcast">({both}, {s.call.dtype()}),
                  s.call.shape());
}

// The number x + iy.
struct Point {
  static Point Of(const Scope& s, const Expr& z) {
    return {s.Run<"real">({z}), s.Run<"imag">({z})};
  }
  Expr Joined(const Scope& s) const { return s.Run<"complex">({x, y}); }

  Expr x;
  Expr y;
};

template <Point (*Function)(const Scope&, const Point&)>
Expr ByParts(const Scope& s) {
  return Function(s, Point::Of(s, s.input(0))).Joined(s);
}

template <OpName Name>
Point Applied(const Scope& s, const Point& z) {
  return Point::Of(s, s.Run<Name>({z.Joined(s)}));
}

Point Chosen(const Scope& s, const Expr& condition, const Point& a,
             const Point& b) {
  return {s.Where(condition, a.x, b.x), s.Where(condition, a.y, b.y)};
}

template <OpName Name>
Point OfEachPart(const Scope& s, const Point& z) {
  return {s.Run<Name>({z.x}), s.Run<Name>({z.y})};
}

// An odd function f gives its hyperbolic or circular twin, f(iz) / i.
template <Point (*Function)(const Scope&, const Point&)>
Point Twin(const Scope& s, const Point& z) {
  const Point w = Function(s, {z.y, z.x});
  return {w.y, w.x};
}

Expr Modulus(const Scope& s) {
  const Point z = Point::Of(s, s.input(0));
  return s.Run<"hypot">({z.x, z.y});
}

// The greater magnitude of the two parts, or NaN.
Expr Reach(const Scope& s, const Point& z) {
  return s.Run<"maximum">({s.Run<"abs">({z.x}), s.Run<"abs">({z.y})});
}

// Scaled first, since the modulus could overflow.
Point Direction(const Scope& s, const Point& z) {
  const Expr reach = Reach(s, z);
  const Expr x = z.x / reach;
  const Expr y = z.y / reach;
  const Expr length = s.Run<"sqrt">({x * x + y * y});
  return Chosen(s, reach == 0, {0, 0}, {x / length, y / length});
}

Point ComplexExpm1(const Scope& s, const Point& z) {
  const Point far = Applied<"exp">(s, z);
  const Expr half_sine = s.Run<"sin">({z.y * 0.5});
  const Expr near =
      s.Run<"expm1">({z.x}) * s.Run<"cos">({z.y}) - half_sine * half_sine * 2;
  return {s.Where(z.x * z.x < 1, near + 0, far.x + -1), far.y};
}

Point ComplexLog1p(const Scope& s, const Point& z) {
  const Point far = Applied<"log">(s, {z.x + 1, z.y});
  const Expr near = s.Run<"log1p">({z.x * (z.x + 2) + z.y * z.y}) * 0.5;
  return {s.Where(Reach(s, z) < 0.5, near, far.x), far.y};
}

template <int kBase>
Point ComplexLog(const Scope& s, const Point& z) {
  const double divisor = kBase == 2 ? std::numbers::ln2 : std::numbers::ln10;
  const Point w = Applied<"log">(s, z);
  return {w.x / divisor, w.y / divisor};
}

Point ComplexCosh(const Scope& s, const Point& z) {
  return Applied<"cos">(s, {-z.y, z.x});
}

Point ComplexTanh(const Scope& s, const Point& z) {
  const Expr t = s.Run<"tan">({z.y});
  const Expr sine = s.Run<"sinh">({z.x});
  const Expr stretched = (t * t + 1) * sine;
  const Expr divisor = stretched * sine + 1;
  const Expr size = s.Run<"abs">({z.x});
  const Point near = {stretched * s.Run<"sqrt">({sine * sine + 1}) / divisor,
                      t / divisor};
  const Expr tail = t / (t * t + 1) * 4 * s.Run<"exp">({size * -2});
  const Point far = {
      s.Run<"sign">({z.x}),
      s.Where(size == kInfinity, s.Run<"copysign">({0, z.y}), tail)};
  const Point w = Chosen(s, 20 < size, far, near);
  return {s.Where(z.x == 0, z.x, w.x), s.Where(z.y == 0, z.y, w.y)};
}

// What asin and acos share. Far out, and at infinities and NaN, both are an
// angle and log(2z).
struct Arc {
  Arc(const Scope& s, const Point& z)
      : is_near(Reach(s, z) < 0x1p60),
        minus(Applied<"sqrt">(s, {1 - z.x, -z.y})),
        plus(Applied<"sqrt">(s, {1 + z.x, z.y})),
        height(s.Run<"copysign">(
            {s.Where(is_near,
                     s.Run<"asinh">({minus.x * plus.y - minus.y * plus.x}),
                     Applied<"log">(s, z).x + std::numbers::ln2),
             z.y})) {}

  Expr is_near;
  Point minus;  // sqrt(1 - z)
  Point plus;   // sqrt(1 + z)
  Expr height;  // The imaginary part of asin(z).
};

Point ComplexAsin(const Scope& s, const Point& z) {
  const Arc arc(s, z);
  const Expr run =
      s.Where(arc.is_near, arc.minus.x * arc.plus.x - arc.minus.y * arc.plus.y,
              s.Run<"abs">({z.y}));
  return {s.Where(z.x == 0, z.x, s.Run<"atan2">({z.x, run})), arc.height};
}

Point ComplexAcos(const Scope& s, const Point& z) {
  const Arc arc(s, z);
  const Point toward = Chosen(s, arc.is_near, {arc.plus.x, arc.minus.x},
                              {z.x, s.Run<"abs">({z.y})});
  const Expr angle = s.Run<"atan2">({toward.y, toward.x});
  return {s.Where(z.x == 0, std::numbers::pi / 2,
                  s.Where(arc.is_near, angle * 2, angle)),
          -arc.height};
}

Point ComplexAcosh(const Scope& s, const Point& z) {
  const Point w = Applied<"acos">(s, z);
  return {s.Run<"abs">({w.y}), s.Run<"copysign">({w.x, z.y})};
}

Point ComplexAtanh(const Scope& s, const Point& z) {
  const Expr size = s.Run<"abs">({z.x});
  const Expr distance = s.Run<"hypot">({1 - size, z.y});  // From the pole.
  const Expr by_pole = s.Run<"log">({s.Run<"hypot">({1 + size, z.y})}) -
                       s.Run<"log">({distance});
  const Expr elsewhere = s.Run<"log1p">({size / distance * 4 / distance}) * 0.5;
  const Expr x = s.Where(distance < 0.5, by_pole, elsewhere) * 0.5;
  const Expr run = ((1 - size) * (1 + size) - z.y * z.y) * 0.5;
  const Expr is_infinite = distance == kInfinity;
  return {s.Run<"copysign">({s.Where(is_infinite | (size == 0), 0, x), z.x}),
          s.Where(is_infinite & IsNumber(z.y),
                  s.Run<"copysign">({std::numbers::pi / 2, z.y}),
                  s.Run<"atan2">({z.y, run}) * 0.5)};
}

// The error grows with y * log(x), so it is in complex128 if the device has it.
Expr ComplexPower(const Scope& s) {
  const DLDataType dtype = s.device->Narrowed(kComplex128);
  const Expr x = s.Cast(s.input(0), dtype);
  const Expr y = s.Cast(s.input(1), dtype);
  Expr power = s.Run<"exp">({y * s.Run<"log">({x})});
  power =
      s.Where(s.Run<"isfinite">({x}),
              s.Where(y == 2, x * x, s.Where(y == -1, 1 / x, power)), power);
  power = s.Where((x == 0) & (0 < s.Run<"real">({y})), 0, power);
  return s.Narrow(s.Where(y == 0, 1, s.Where(y == 1, x, power)));
}

constexpr Row kComplexRows[] = {
    {"real", kComplexes, Part<0>},
    {"imag", kComplexes, Part<1>},
    {"complex", kFloats, FromParts},
    {"abs", kComplexes, Modulus},
    {"pow", kComplexes, ComplexPower},
    {"negative", kComplexes, ByParts<OfEachPart<"negative">>},
    {"round", kComplexes, ByParts<OfEachPart<"round">>},
    {"sign", kComplexes, ByParts<Direction>},
    {"expm1", kComplexes, ByParts<ComplexExpm1>},
    {"log1p", kComplexes, ByParts<ComplexLog1p>},
    {"log2", kComplexes, ByParts<ComplexLog<2>>},
    {"log10", kComplexes, ByParts<ComplexLog<10>>},
    {"sinh", kComplexes, ByParts<Twin<Applied<"sin">>>},
    {"cosh", kComplexes, ByParts<ComplexCosh>},
    {"tanh", kComplexes, ByParts<ComplexTanh>},
    {"tan", kComplexes, ByParts<Twin<Applied<"tanh">>>},
    {"asin", kComplexes, ByParts<ComplexAsin>},
    {"acos", kComplexes, ByParts<ComplexAcos>},
    {"atan", kComplexes, ByParts<Twin<Applied<"atanh">>>},
    {"asinh", kComplexes, ByParts<Twin<Applied<"asin">>>},
    {"acosh", kComplexes, ByParts<ComplexAcosh>},
    {"atanh", kComplexes, ByParts<ComplexAtanh>},
};

}  // namespace

Rows ComplexNumbers() { return kComplexRows; }

}  // namespace tensorplug::decompositions
