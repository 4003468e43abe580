// Fourier transforms along one axis. Those along several are series of these.

#include <string_view>

#include "core/ops/backward.h"
#include "core/ops/rules.h"

namespace tensorplug {
namespace {

enum Attribute : size_t { kLength, kAxis, kNorm };

// Which side, if any, is a real signal. The other is half of its spectrum.
enum class Real : uint8_t { kNeither, kInput, kResult };

template <Real kReal>
Status TransformDtype(Call& call) {
  TP_RETURN_IF_ERROR(Fractional(call));
  const DLDataType complex = ComplexDtype(call.operands);
  if (kReal != Real::kInput) {
    call.operands = complex;
  } else if (CategoryOf(call.operands) == kFloats) {
    call.operands = RealDtype(complex);
  }
  call.dtype() = kReal == Real::kResult ? RealDtype(complex) : complex;
  return OkStatus();
}

// Canonical: n is the length of the signal, and norm is in lower case.
template <Real kReal>
Status TransformShape(Call& call) {
  TP_RETURN_IF_ERROR(CheckRankAtLeast(call.input(0), 1));
  TP_RETURN_IF_ERROR(CanonicalAxis(call, kAxis, call.input(0).rank));
  TP_RETURN_IF_ERROR(
      CanonicalChoice(call, kNorm, {"backward", "ortho", "forward"}));
  TP_RETURN_IF_ERROR(SameShape(call));
  int64_t& length = call.shape()[call.attrs[kAxis].i];
  TpAttr& n = call.attrs[kLength];
  if (n.kind == TP_NONE) {
    if (length == TP_UNKNOWN_DIM) return OkStatus();
    n = Attr(length);
    if (kReal == Real::kResult && length > 0) {
      TP_RETURN_IF_ERROR(Multiply(--n.i, 2));
    }
  }
  if (n.i < 1) return Invalid("needs a signal of 1 point or more, not {}", n.i);
  length = kReal == Real::kInput ? n.i / 2 + 1 : n.i;
  return OkStatus();
}

// A copy of `x` with `value` at [first:last] along the transform's axis.
Expr Updated(const Scope& s, const Expr& x, int64_t first, int64_t last,
             const Expr& value) {
  const auto [start, stop, step] = AxisRange(s.attr(kAxis).i, first, last);
  return s.Run<"update">({x, value}, {Ints(start), Ints(stop), Ints(step)});
}

// A transform's adjoint is the opposite transform with the same scale.
template <OpName Opposite>
Expr Reversed(const Backward& b, const Attr& n) {
  const std::string_view norm = b.attr(kNorm).string;
  const char* mirrored = norm == "ortho"     ? "ortho"
                         : norm == "forward" ? "backward"
                                             : "forward";
  return b.Run<Opposite>({b.cotangent()}, {n, b.attr(kAxis), mirrored});
}

Status RefuseUnknownLength() {
  return Fail(TP_UNIMPLEMENTED,
              "has no derivative along an axis whose length differs between "
              "components");
}

// Undoes the cutting or padding of the input.
Expr Resized(const Backward& b, const Expr& g) {
  if (!g.value().ok() || b.attr(kLength).kind == TP_NONE) return g;
  const int64_t wanted = b.own().dims()[b.attr(kAxis).i];
  const int64_t length = g.dims()[b.attr(kAxis).i];
  if (wanted == TP_UNKNOWN_DIM) return RefuseUnknownLength();
  if (wanted == length) return g;
  if (wanted < length) return b.Between(g, b.attr(kAxis).i, 0, wanted);
  return Updated(b, b.Cast(b.ZerosLike(b.own()), g.dtype()), 0, length, g);
}

template <OpName Opposite>
Expr ComplexDerivative(const Backward& b) {
  return Resized(b, Reversed<Opposite>(b, {}));
}

Expr RfftDerivative(const Backward& b) {
  if (b.attr(kLength).kind == TP_NONE) return RefuseUnknownLength();
  return Resized(b, Reversed<"fft.ifft">(b, b.attr(kLength)));
}

// A term counts twice if it also stands for its mirror image.
Expr IrfftDerivative(const Backward& b) {
  const Attr n = b.attr(kLength);
  const int64_t last = n.kind != TP_NONE && n.i % 2 == 1 ? kEnd : -1;
  const Expr g = Reversed<"fft.rfft">(b, {});
  const Expr mirrored = b.Between(g, b.attr(kAxis).i, 1, last);
  return Resized(b, Updated(b, g, 1, last, mirrored * 2));
}

// 1031 is a prime, for which a library needs another algorithm.
constexpr const char* kSignals =
    "[2]; [8]; [3, 7] norm='ortho'; [6, 5] axis=0 norm='forward'; "
    "[2, 5, 3] n=8 axis=1; [9] n=5; [4] n=1; [0, 4]; [1031]; [65537, 2]";

template <Real kReal>
constexpr OpDef Transform(const char* signature, const char* doc,
                          Expr (*derivative)(const Backward&)) {
  return {.signature = signature,
          .doc = doc,
          .accepts = kReal == Real::kInput ? kFloats : kComplexes,
          .dtype = TransformDtype<kReal>,
          .shape = TransformShape<kReal>,
          .axes = AllButAxis<1>,
          .derivative = {derivative, kReadsNothing},
          .samples = kSignals,
          .tolerance = 32,
          .traits = TP_TRAIT_FINITE_INPUTS | TP_TRAIT_NORMWISE,
          .cost = TP_COST_UNKNOWN};
}

constexpr OpDef kFft[] = {
    Transform<Real::kNeither>(
        "fft.fft(x, /, *, n: int = None, axis: int = -1, norm: str = "
        "'backward')",
        "The discrete Fourier transform along an axis, which is first cut or "
        "padded with zeros to n points.",
        ComplexDerivative<"fft.ifft">),
    Transform<Real::kNeither>("fft.ifft(x, /, *, n: int = None, axis: int = "
                              "-1, norm: str = 'backward')",
                              "The inverse of fft.",
                              ComplexDerivative<"fft.fft">),
    Transform<Real::kInput>(
        "fft.rfft(x, /, *, n: int = None, axis: int = -1, norm: str = "
        "'backward')",
        "The first n // 2 + 1 terms of the fft of a real signal.",
        RfftDerivative),
    Transform<Real::kResult>("fft.irfft(x, /, *, n: int = None, axis: int = "
                             "-1, norm: str = 'backward')",
                             "The real signal of n points whose rfft is x. For "
                             "m terms, n defaults to 2 * (m - 1).",
                             IrfftDerivative),
};

}  // namespace

std::span<const OpDef> FftOps() { return kFft; }

}  // namespace tensorplug
