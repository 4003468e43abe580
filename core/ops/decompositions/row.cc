#include "core/ops/decompositions/row.h"

namespace tensorplug::decompositions {

Expr Wrapped(int64_t bits, DLDataType dtype) {
  const int spare = 64 - dtype.bits;
  if (dtype.code == kDLInt) return bits << spare >> spare;
  return static_cast<uint64_t>(bits) << spare >> spare;
}

Expr Reversed(const Scope& s, const Expr& x) {
  return CategoryOf(x.dtype()) == kFloats ? -x : s.Run<"bitwise_invert">({x});
}

Expr Polynomial(const Expr& x, std::span<const double> coefficients) {
  Expr y = coefficients.back();
  for (size_t i = coefficients.size() - 1; i-- > 0;) {
    y = y * x + coefficients[i];
  }
  return y;
}

Expr OddSeries(const Expr& x, int first, int terms) {
  std::vector<double> coefficients(terms);
  for (int i = 0; i < terms; ++i) coefficients[i] = 1.0 / (first + 2 * i);
  return Polynomial(x, coefficients);
}

}  // namespace tensorplug::decompositions
