#include "core/ops/expr.h"

namespace tensorplug {

template <OpName Name>
Expr Expr::Binary(const Expr& a, const Expr& b) {
  if (!a.value_.ok()) return a;
  if (!b.value_.ok()) return b;
  return (a.scope_ != nullptr ? a.scope_ : b.scope_)->Run<Name>({a, b});
}

Expr operator+(const Expr& a, const Expr& b) {
  return Expr::Binary<"add">(a, b);
}
Expr operator-(const Expr& a, const Expr& b) {
  return Expr::Binary<"subtract">(a, b);
}
Expr operator*(const Expr& a, const Expr& b) {
  return Expr::Binary<"multiply">(a, b);
}
Expr operator/(const Expr& a, const Expr& b) {
  return Expr::Binary<"divide">(a, b);
}

Expr Scope::Run(const Op& op, std::span<const Expr> inputs,
                std::initializer_list<Attr> attrs) const {
  Call step(op);
  step.device = call.device;
  for (const Expr& input : inputs) {
    if (!input.value().ok()) return input;
    step.inputs.push_back(input.value()->get());
  }
  step.attrs.assign(attrs.begin(), attrs.end());
  return {*this, run_(context, step)};
}

Expr Scope::Cast(const Expr& x, DLDataType dtype) const {
  if (!x.value().ok() || (*x.value())->dtype == dtype) return x;
  return Run<"astype">({x}, {dtype});
}

Expr Scope::WideInput(size_t i) const {
  const bool half = has(i) && call.input(i).dtype.bits == 16;
  return half ? Cast(input(i), kFloat32) : input(i);
}

Expr Scope::Fresh(const Expr& x) const {
  return call.device->strided() ? Run<"copy">({x}) : x;
}

Expr Scope::Iota(int64_t length, DLDataType dtype) const {
  if (length == TP_UNKNOWN_DIM) return Declined();
  return Run<"arange">({}, {0, length, 1, dtype});
}

Expr Scope::Count(const Expr& x, const Attr& axes, const Attr& keepdims) const {
  if (!x.value().ok()) return x;
  double count = 1;
  for (const int64_t axis : IntsOf(axes)) {
    const int64_t dim = (*x.value())->shape[axis];
    if (dim == TP_UNKNOWN_DIM) {
      return Run<"sum">({Run<"ones_like">({x})}, {axes, {}, keepdims});
    }
    count *= static_cast<double>(dim);
  }
  return count;
}

}  // namespace tensorplug
