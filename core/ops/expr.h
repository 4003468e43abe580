// The notation in which decompositions and derivatives are written.

#pragma once

#include <initializer_list>
#include <span>
#include <vector>

#include "core/ops/call.h"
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
  Device* device() const {
    return present() ? Device::From((*value_)->device) : nullptr;
  }
  bool present() const { return value_.ok() && *value_; }

  // One side must be a tensor.
#define TP_OPERATOR(symbol, name)                             \
  friend Expr operator symbol(const Expr& a, const Expr& b) { \
    return Binary(BuiltIn<name>(), a, b);                     \
  }
  TP_OPERATOR(+, "add")
  TP_OPERATOR(-, "subtract")
  TP_OPERATOR(*, "multiply")
  TP_OPERATOR(/, "divide")
  TP_OPERATOR(==, "equal")
  TP_OPERATOR(!=, "not_equal")
  TP_OPERATOR(<, "less")
  TP_OPERATOR(<=, "less_equal")
  TP_OPERATOR(&, "bitwise_and")
  TP_OPERATOR(|, "bitwise_or")
#undef TP_OPERATOR
  friend Expr operator>(const Expr& a, const Expr& b) { return b < a; }
  friend Expr operator>=(const Expr& a, const Expr& b) { return b <= a; }
  Expr operator-() const;

 private:
  static Expr Binary(const Op& op, const Expr& a, const Expr& b);

  const Scope* scope_ = nullptr;
  StatusOr<TensorRef> value_;
};

// Where a decomposition or a derivative is evaluated: the call that it is for,
// with its inputs converted as for a kernel, and the way to run other ops.
class Scope {
 public:
  Scope(const Context& context, const Call& call, Runner run,
        Device* device = nullptr)
      : context(context),
        call(call),
        device(device != nullptr ? device : call.device),
        run_(run) {}

  Expr Of(const TpTensor* tensor) const {
    return {*this, TensorRef(Tensor::From(tensor))};
  }
  Expr input(size_t i) const { return Of(call.inputs[i]); }
  bool has(size_t i) const { return call.inputs[i] != nullptr; }
  Attr attr(size_t i) const { return call.attrs[i]; }

  // Applies an op on the scope's device, unless another is given.
  Expr Run(const Op& op, std::span<const Expr> inputs,
           std::initializer_list<Attr> attrs, Device* on = nullptr) const;
  template <OpName Name>
  Expr Run(std::initializer_list<Expr> inputs,
           std::initializer_list<Attr> attrs = {}, Device* on = nullptr) const {
    return Run(BuiltIn<Name>(), inputs, attrs, on);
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
  // `x` in float32 if it is a half, so that a result is rounded once.
  Expr Wide(const Expr& x) const;
  Expr WideInput(size_t i) const { return Wide(input(i)); }
  Expr Narrow(const Expr& x) const { return Cast(x, call.dtype()); }
  // `x` as a result that no write to another tensor can change: a copy, or `x`
  // itself on a device whose tensors never change.
  Expr Fresh(const Expr& x) const;
  // x[start:stop] along one axis.
  Expr Between(const Expr& x, int64_t axis, int64_t start,
               int64_t stop = kEnd) const;
  Expr Flat(const Expr& x) const { return Run<"reshape">({x}, {-1}); }
  // 0, 1, ..., length - 1.
  Expr Iota(int64_t length, DLDataType dtype) const;
  // How many elements of `x` a reduction over `axes` takes in.
  Expr Count(const Expr& x, const Attr& axes, const Attr& keepdims) const;
  // For each element, the product of the others along `axis`. It divides by
  // nothing, so it holds where some are zero.
  Expr ProductOfOthers(const Expr& x, int64_t axis) const;

  // The five functions below also work where `like` has unknown dimensions.
  // Otherwise they read only its type. The last three may give `x` or a view of
  // it.
  Expr ZerosLike(const Expr& like) const;
  // The Iota of an axis, in int64.
  Expr IotaLike(const Expr& like, int64_t axis) const;
  Expr ReshapeLike(const Expr& x, const Expr& like) const;
  Expr BroadcastLike(const Expr& x, const Expr& like) const;
  // Sums over the axes along which `like` broadcasts to `x`.
  Expr SumLike(const Expr& x, const Expr& like) const;

  const Context& context;
  const Call& call;
  Device* const device;  // The call's, unless another was given.

 private:
  Status Step(Call& step, std::span<const Expr> inputs) const;

  Runner run_;
};

// The tensors, or the first error among them.
StatusOr<Tensors> ValuesOf(std::span<const Expr> exprs);

// Runs the parts of a bound call whose inputs are converted. Declines if its op
// has no decomposition for it.
Status Decompose(const Context& context, Call& call, Runner run);

// The decomposition of an op that changes no value.
inline Expr Unchanged(const Scope& s) { return s.Fresh(s.input(0)); }

// The decompositions of an op of two inputs that is another op on the same
// inputs, or on those swapped.
template <OpName Name>
Expr SameAs(const Scope& s) {
  return s.Run<Name>({s.input(0), s.input(1)});
}
template <OpName Name>
Expr Swapped(const Scope& s) {
  return s.Run<Name>({s.input(1), s.input(0)});
}

// False for a NaN. It takes only `equal`, which is a primitive.
inline Expr IsNumber(const Expr& x) {
  return x == x;  // NOLINT(misc-redundant-expression)
}

inline bool IsComplex(const Expr& x) {
  return CategoryOf(x.dtype()) == kComplexes;
}

// A result with no elements. A tape sees it made of an empty slice of each
// input, so that their gradients are zeros and not absent.
Expr EmptyResult(const Scope& s);

// Skips the parts of a result with no elements, since they could still be huge.
template <Expr (*Parts)(const Scope&)>
Expr UnlessEmpty(const Scope& s) {
  if (!Contains(s.call.shape(), 0) || !IsKnown(s.call.shape())) return Parts(s);
  return EmptyResult(s);
}

}  // namespace tensorplug
