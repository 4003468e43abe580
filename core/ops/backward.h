// The notation in which derivatives are written.
//
//   .derivative = {[](const Backward& b) { return b.Times(b.other()); },
//                  kReadsOtherInputs}
//
// A rule is the adjoint of the op's differential, under the inner product
// Re(sum(conj(a) * b)). So a holomorphic f has the rule g * conj(f'(x)), and
// the gradient of a real loss at x + iy is dL/dx + i dL/dy. On a composite
// device that sum is over every component, replicated or not.

#ifndef TENSORPLUG_CORE_OPS_BACKWARD_H_
#define TENSORPLUG_CORE_OPS_BACKWARD_H_

#include "core/ops/expr.h"

namespace tensorplug {

// The call that is being differentiated, with respect to one input. Inputs and
// results that Derivative::reads does not name have a type but no values.
//
// The caller sums a rule's result over the axes along which the input was
// broadcast, and converts it to the input's dtype. An absent result is zero.
// Only floats and complex numbers have cotangents.
class Backward : public Scope {
 public:
  Backward(const Context& context, const Call& call, Runner run,
           std::span<const TensorRef> results,
           std::span<const TensorRef> cotangents, size_t wrt)
      : Scope(context, call, run),
        wrt(wrt),
        results_(results),
        cotangents_(cotangents) {}

  Expr own() const { return input(wrt); }
  Expr other() const { return input(1 - wrt); }  // Of two.
  Expr result(size_t i = 0) const { return {*this, results_[i]}; }

  // Of several results, some may be unused. Their cotangents are zeros.
  bool has_cotangent(size_t i) const { return bool{cotangents_[i]}; }
  Expr cotangent(size_t i = 0) const {
    return has_cotangent(i) ? Expr(*this, cotangents_[i])
                            : ZerosLike(result(i));
  }

  // For an elementwise op whose derivative is `slope`, or 1 / `slope`.
  Expr Times(const Expr& slope) const { return cotangent() * Conj(slope); }
  Expr Over(const Expr& slope) const { return cotangent() / Conj(slope); }
  // The same op and attributes on other inputs.
  Expr Again(std::initializer_list<Expr> inputs) const {
    return RunAll(*call.op, inputs, call.attrs)[0];
  }

  const size_t wrt;

 private:
  std::span<const TensorRef> results_;
  std::span<const TensorRef> cotangents_;
};

inline Expr PassThrough(const Backward& b) { return b.cotangent(); }

// Of an op that only copies, converts, broadcasts or adds its inputs.
inline constexpr Derivative kPassThrough = {PassThrough, kReadsNothing};
// Of a linear op of one input that is its own adjoint.
inline constexpr Derivative kSelfAdjoint = {
    [](const Backward& b) { return b.Again({b.cotangent()}); }, kReadsNothing};
// Of an op that is constant wherever it is continuous.
inline constexpr Derivative kZeroDerivative = {
    [](const Backward&) { return Expr(); }, kReadsNothing, 0xff};

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_OPS_BACKWARD_H_
