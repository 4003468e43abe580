// Ops that take complex numbers apart and put them together.

#include "core/ops/map.h"

namespace tensorplug {
namespace {

Status JoinedDtype(Call& call) {
  TP_RETURN_IF_ERROR(Floating(call));
  if (CategoryOf(call.operands) != kFloats) return OkStatus();
  call.dtype() = ComplexDtype(call.operands);
  call.operands = RealDtype(call.dtype());
  return OkStatus();
}

Expr Conjugate(const Scope& s) {
  const Expr x = s.input(0);
  if (!IsComplex(x)) return Unchanged(s);
  return s.Run<"complex">({s.Run<"real">({x}), -s.Run<"imag">({x})});
}

constexpr OpDef kComplex[] = {
    Map("real(x, /)", "The real part.",
        {.accepts = kComputed,
         .dtype = WithRealResult<Promoted>,
         .decompose =
             [](const Scope& s) {
               return IsComplex(s.input(0)) ? Declined() : Unchanged(s);
             },
         .derivative = kPassThrough}),
    Map("imag(x, /)", "The imaginary part.",
        {.accepts = kComputed,
         .dtype = WithRealResult<Promoted>,
         .decompose =
             [](const Scope& s) {
               return IsComplex(s.input(0)) ? Declined()
                                            : s.ZerosLike(s.input(0));
             },
         .derivative = {[](const Backward& b) {
                          if (!IsComplex(b.own())) return Expr();
                          return b.Run<"complex">({0, b.cotangent()});
                        },
                        kReadsNothing}}),
    Map("conj(x, /)", "The complex conjugate.",
        {.accepts = kComputed,
         .decompose = Conjugate,
         .derivative = kSelfAdjoint}),
    Map("complex(x1, x2, /)",
        "The number whose real part is x1 and whose imaginary part is x2.",
        {.accepts = kFloats,
         .dtype = JoinedDtype,
         .derivative = {[](const Backward& b) {
                          return b.wrt == 0 ? b.Run<"real">({b.cotangent()})
                                            : b.Run<"imag">({b.cotangent()});
                        },
                        kReadsNothing}}),
};

}  // namespace

std::span<const OpDef> ComplexOps() { return kComplex; }

}  // namespace tensorplug
