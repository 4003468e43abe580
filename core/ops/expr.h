// The notation in which decompositions and derivatives are written.

#ifndef TENSORPLUG_CORE_OPS_EXPR_H_
#define TENSORPLUG_CORE_OPS_EXPR_H_

#include <initializer_list>
#include <span>
#include <vector>

#include "core/base/context.h"
#include "core/ops/op.h"
#include "core/ops/table.h"

namespace tensorplug {

using tp::Attr;

// A tensor, a host scalar, an absent input, or the first error on the way to
// it: an op applied to an error gives that error.
class Expr {
 public:
  Expr() : value_(TensorRef()) {}
  Expr(const Scope& scope, StatusOr<TensorRef> value)
      : scope_(&scope), value_(std::move(value)) {}
  Expr(Status error) : value_(std::move(error)) {}
  Expr(bool value) : value_(Tensor::Scalar(kBool, &value)) {}
  Expr(int64_t value) : value_(Tensor::Scalar(kInt64, &value)) {}
  Expr(uint64_t value) : value_(Tensor::Scalar(kUint64, &value)) {}
  Expr(int value) : Expr(int64_t{value}) {}
  Expr(double value) : value_(Tensor::Scalar(kFloat64, &value)) {}

  const StatusOr<TensorRef>& value() const { return value_; }
  // An error or an absent input counts as a float32 of rank 0.
  Ints dims() const { return present() ? (*value_)->dims() : Ints(); }
  int64_t rank() const { return std::ssize(dims()); }
  DLDataType dtype() const { return present() ? (*value_)->dtype : kFloat32; }
  bool present() const { return value_.ok() && *value_; }

  // One side must be a tensor.
  friend Expr operator+(const Expr& a, const Expr& b);
  friend Expr operator-(const Expr& a, const Expr& b);
  friend Expr operator*(const Expr& a, const Expr& b);
  friend Expr operator/(const Expr& a, const Expr& b);
  friend Expr operator==(const Expr& a, const Expr& b);
  friend Expr operator!=(const Expr& a, const Expr& b);
  friend Expr operator<(const Expr& a, const Expr& b);
  friend Expr operator<=(const Expr& a, const Expr& b);
  friend Expr operator>(const Expr& a, const Expr& b) { return b < a; }
  friend Expr operator>=(const Expr& a, const Expr& b) { return b <= a; }
  friend Expr operator&(const Expr& a, const Expr& b);
  friend Expr operator|(const Expr& a, const Expr& b);
  Expr operator-() const;

 private:
  template <OpName Name>
  static Expr Binary(const Expr& a, const Expr& b);

  const Scope* scope_ = nullptr;
  StatusOr<TensorRef> value_;
};

// The call that is being decomposed, with its inputs converted as for a kernel.
class Scope {
 public:
  using Runner = StatusOr<TensorRef> (*)(const Context& context, Call& call);

  Scope(const Context& context, const Call& call, Runner run)
      : context(context), call(call), run_(run) {}

  Expr input(size_t i) const {
    return {*this, TensorRef(Tensor::From(call.inputs[i]))};
  }
  bool has(size_t i) const { return call.inputs[i] != nullptr; }
  Attr attr(size_t i) const { return call.attrs[i]; }

  // Applies an op on the call's device.
  Expr Run(const Op& op, std::span<const Expr> inputs,
           std::initializer_list<Attr> attrs) const;
  template <OpName Name>
  Expr Run(std::initializer_list<Expr> inputs,
           std::initializer_list<Attr> attrs = {}) const {
    return Run(BuiltIn<Name>(), inputs, attrs);
  }

  // For an op with several results. An error is in each of them.
  std::vector<Expr> RunAll(const Op& op, std::span<const Expr> inputs,
                           std::span<const TpAttr> attrs) const;
  template <OpName Name>
  std::vector<Expr> RunAll(std::initializer_list<Expr> inputs,
                           std::initializer_list<TpAttr> attrs = {}) const {
    return RunAll(BuiltIn<Name>(), inputs, attrs);
  }

  Expr Where(const Expr& condition, const Expr& a, const Expr& b) const;
  // `x` itself unless it is complex.
  Expr Conj(const Expr& x) const;
  // The conjugate transpose of each matrix.
  Expr Adjoint(const Expr& x) const;
  // `x` itself if it has that dtype.
  Expr Cast(const Expr& x, DLDataType dtype) const;
  // Input `i`, in float32 if it is a half, so that a result is rounded once.
  Expr WideInput(size_t i) const;
  Expr Narrow(const Expr& x) const { return Cast(x, call.dtype); }
  // `x` as a result that later writes can neither reach nor come from.
  Expr Fresh(const Expr& x) const;
  // x[start:stop] along one axis.
  Expr Between(const Expr& x, int64_t axis, int64_t start,
               int64_t stop = kEnd) const;
  Expr Flat(const Expr& x) const { return Run<"reshape">({x}, {-1}); }
  // 0, 1, ..., length - 1.
  Expr Iota(int64_t length, DLDataType dtype) const;
  // How many elements of `x` a reduction over `axes` takes in.
  Expr Count(const Expr& x, const Attr& axes, const Attr& keepdims) const;

  // These hold for unknown dimensions too, and otherwise read only the type of
  // `like`. The last three may give `x` or a view of it.
  Expr ZerosLike(const Expr& like) const;
  // The Iota of an axis, in int64.
  Expr IotaLike(const Expr& like, int64_t axis) const;
  Expr ReshapeLike(const Expr& x, const Expr& like) const;
  Expr BroadcastLike(const Expr& x, const Expr& like) const;
  // Sums over the axes along which `like` broadcasts to `x`.
  Expr SumLike(const Expr& x, const Expr& like) const;

  const Context& context;
  const Call& call;

 private:
  Expr Step(Call& step, std::span<const Expr> inputs) const;

  Runner run_;
};

// The decomposition of an op that changes no value.
inline Expr Unchanged(const Scope& s) { return s.Fresh(s.input(0)); }

inline bool IsComplex(const Expr& x) {
  return CategoryOf(x.dtype()) == kComplexes;
}

// For a decomposition whose steps may be vast, or many, though its result has
// no elements.
template <Expr (*Decompose)(const Scope&)>
Expr UnlessEmpty(const Scope& s) {
  if (!Contains(s.call.shape, 0) || !IsKnown(s.call.shape)) return Decompose(s);
  return s.Run<"zeros">({}, {Ints(s.call.shape), s.call.dtype});
}

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_OPS_EXPR_H_
