// The notation in which derivatives are written.
//
//   .derivative = {[](const Backward& b) { return b.Times(b.other()); },
//                  kReadsOtherInputs}
//
// A rule is the adjoint of the op's differential, under the inner product
// Re(sum(conj(a) * b)). So a holomorphic f has the rule g * conj(f'(x)), and
// the gradient of a real loss at x + iy is dL/dx + i dL/dy. On a composite
// device that sum is over every component, replicated or not.

#pragma once

#include "core/ops/expr.h"

namespace tensorplug {

// What the cotangent of a tensor on a composite device means.
enum class Replicas {
  // Each component has the cotangent of its own part, so that of a replicated
  // value is their sum.
  kShares,
  // Nothing differs between the components, and each has the whole cotangent.
  // It gives the same gradients without a collective.
  kWhole,
};

// What a tape asks of the derivative of one call.
struct BackwardRequest {
  std::span<const TensorRef> cotangents;  // By result. Null stands for zero.
  std::span<const size_t> wanted;  // The inputs whose cotangents it needs.
  Replicas replicas;
};

// The call that is being differentiated, with respect to input `wrt`. Inputs
// and results that Derivative::reads does not name have a type but no values.
//
// The caller sums a rule's result over the axes along which the input was
// broadcast, and converts it to the input's dtype. An absent result is zero.
// Only floats and complex numbers have cotangents.
class Backward : public Scope {
 public:
  Backward(const Context& context, const Call& call, Runner run,
           const BackwardRequest& request)
      : Scope(context, call, run), request(request) {}

  // With Derivative::wide, these and the cotangents give halves as float32.
  Expr operand(size_t i) const { return Read(input(i)); }
  Expr own() const { return operand(wrt); }
  Expr other() const { return operand(1 - wrt); }  // Of two.
  Expr result(size_t i = 0) const {
    return Read({*this, call.results[i].tensor});
  }

  // Of several results, some may be unused. Their cotangents are zeros.
  bool has_cotangent(size_t i) const { return bool{request.cotangents[i]}; }
  Expr cotangent(size_t i = 0) const {
    return Read(has_cotangent(i) ? Expr(*this, request.cotangents[i])
                                 : ZerosLike({*this, call.results[i].tensor}));
  }

  // For an elementwise op whose derivative is `slope`, or 1 / `slope`.
  Expr Times(const Expr& slope) const { return cotangent() * Conj(slope); }
  Expr Over(const Expr& slope) const { return cotangent() / Conj(slope); }
  // The same op and attributes on other inputs.
  Expr Again(std::initializer_list<Expr> inputs) const {
    return RunAll(*call.op, inputs, call.attrs)[0];
  }

  // What `rule_all` gives if no wanted input has any effect.
  StatusOr<Tensors> Zeros() const {
    std::vector<Expr> zeros;
    for (const size_t i : request.wanted) zeros.push_back(ZerosLike(input(i)));
    return ValuesOf(zeros);
  }

  const BackwardRequest& request;
  size_t wrt = 0;

 private:
  Expr Read(const Expr& x) const {
    return call.op->def.derivative.wide ? Wide(x) : x;
  }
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
