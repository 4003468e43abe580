// The notation in which decompositions are written.

#ifndef TENSORPLUG_CORE_OPS_EXPR_H_
#define TENSORPLUG_CORE_OPS_EXPR_H_

#include <initializer_list>
#include <span>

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
  Expr(int value) : Expr(int64_t{value}) {}
  Expr(double value) : value_(Tensor::Scalar(kFloat64, &value)) {}

  const StatusOr<TensorRef>& value() const { return value_; }

  // One side must be a tensor.
  friend Expr operator+(const Expr& a, const Expr& b);
  friend Expr operator-(const Expr& a, const Expr& b);
  friend Expr operator*(const Expr& a, const Expr& b);
  friend Expr operator/(const Expr& a, const Expr& b);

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

  // `x` itself if it has that dtype.
  Expr Cast(const Expr& x, DLDataType dtype) const;
  // Input `i`, in float32 if it is a half, so that a result is rounded once.
  Expr WideInput(size_t i) const;
  Expr Narrow(const Expr& x) const { return Cast(x, call.dtype); }
  // `x` as a result that later writes can neither reach nor come from.
  Expr Fresh(const Expr& x) const;
  // 0, 1, ..., length - 1.
  Expr Iota(int64_t length, DLDataType dtype) const;
  // How many elements of `x` a reduction over `axes` takes in.
  Expr Count(const Expr& x, const Attr& axes, const Attr& keepdims) const;

  const Context& context;
  const Call& call;

 private:
  Runner run_;
};

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_OPS_EXPR_H_
