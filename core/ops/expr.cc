#include "core/ops/expr.h"

#include <algorithm>

namespace tensorplug {

Expr Expr::Binary(const Op& op, const Expr& a, const Expr& b) {
  if (!a.value_.ok()) return a;
  if (!b.value_.ok()) return b;
  const Expr operands[] = {a, b};
  return (a.scope_ != nullptr ? a.scope_ : b.scope_)->Run(op, operands, {});
}

Expr Expr::operator-() const {
  if (!value_.ok()) return *this;
  return scope_->Run<"negative">({*this});
}

Status Scope::Step(Call& step, std::span<const Expr> inputs) const {
  for (const Expr& input : inputs) {
    TP_RETURN_IF_ERROR(input.value().status());
    step.inputs.push_back(input.value()->get());
  }
  return run_(context, step);
}

Expr Scope::Run(const Op& op, std::span<const Expr> inputs,
                std::initializer_list<Attr> attrs, Device* on) const {
  Call step(op, on != nullptr ? on : device);
  for (const TpAttr& attr : attrs) step.attrs.push_back(attr);
  TP_RETURN_IF_ERROR(Step(step, inputs));
  return {*this, std::move(step.results[0].tensor)};
}

std::vector<Expr> Scope::RunAll(const Op& op, std::span<const Expr> inputs,
                                std::span<const TpAttr> attrs) const {
  Call step(op, device, {}, attrs);
  const Status status = Step(step, inputs);
  if (!status.ok()) return std::vector<Expr>(op.num_results, status);
  std::vector<Expr> results;
  for (const Result& result : step.results) {
    results.emplace_back(*this, result.tensor);
  }
  return results;
}

Expr Scope::Where(const Expr& condition, const Expr& a, const Expr& b) const {
  return Run<"where">({condition, a, b});
}

Expr Scope::Conj(const Expr& x) const {
  return IsComplex(x) ? Run<"conj">({x}) : x;
}

Expr Scope::Adjoint(const Expr& x) const {
  return Run<"matrix_transpose">({Conj(x)});
}

Expr Scope::Cast(const Expr& x, DLDataType dtype) const {
  if (!x.value().ok() || (*x.value())->dtype == dtype) return x;
  return Run<"astype">({x}, {dtype});
}

Expr Scope::Wide(const Expr& x) const {
  return x.dtype().bits == 16 ? Cast(x, kFloat32) : x;
}

Expr Scope::Fresh(const Expr& x) const {
  Device* on = x.device() != nullptr ? x.device() : device;
  const bool may_change =
      on->strided() || (x.present() && (*x.value())->indirect());
  return may_change ? Run<"copy">({x}, {}, on) : x;
}

Expr Scope::Between(const Expr& x, int64_t axis, int64_t start,
                    int64_t stop) const {
  const AxisRange range(axis, start, stop);
  return Run<"slice">({x},
                      {Ints(range.start), Ints(range.stop), Ints(range.step)});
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

Expr Scope::ProductOfOthers(const Expr& x, int64_t axis) const {
  const auto flip = [&](const Expr& y) { return Run<"flip">({y}, {axis}); };
  const auto of_earlier = [&](const Expr& factors) {
    return Between(Run<"cumulative_prod">({factors}, {axis, {}, true}), axis, 0,
                   -1);
  };
  return of_earlier(x) * flip(of_earlier(flip(x)));
}

Expr Scope::ZerosLike(const Expr& like) const {
  if (!like.value().ok()) return like;
  if (!IsKnown(like.dims())) {
    return Run<"zeros_like">({like}, {}, like.device());
  }
  return Run<"zeros">({}, {like.dims(), like.dtype()}, like.device());
}

Expr Scope::IotaLike(const Expr& like, int64_t axis) const {
  if (!like.value().ok()) return like;
  if (like.dims()[axis] != TP_UNKNOWN_DIM) {
    return Iota(like.dims()[axis], kInt64);
  }
  return Run<"arange_like">({like}, {axis});
}

Expr Scope::ReshapeLike(const Expr& x, const Expr& like) const {
  if (!like.value().ok()) return like;
  if (!IsKnown(like.dims())) return Run<"reshape_like">({x, like});
  if (std::ranges::equal(x.dims(), like.dims())) return x;
  return Run<"reshape">({x}, {like.dims()});
}

Expr Scope::BroadcastLike(const Expr& x, const Expr& like) const {
  if (!like.value().ok()) return like;
  if (!IsKnown(like.dims())) return Run<"broadcast_like">({x, like});
  if (std::ranges::equal(x.dims(), like.dims())) return x;
  return Run<"broadcast_to">({x}, {like.dims()});
}

Expr Scope::SumLike(const Expr& x, const Expr& like) const {
  if (!like.value().ok()) return like;
  if (!IsKnown(like.dims())) return Run<"sum_like">({x, like});
  const int64_t added = x.rank() - like.rank();
  Dims axes;
  for (int64_t axis = 0; added >= 0 && axis < x.rank(); ++axis) {
    if (axis < added ||
        (like.dims()[axis - added] == 1 && x.dims()[axis] != 1)) {
      axes.push_back(axis);
    }
  }
  if (axes.empty()) return ReshapeLike(x, like);
  return ReshapeLike(Run<"sum">({x}, {Ints(axes), x.dtype(), added == 0}),
                     like);
}

Expr EmptyResult(const Scope& s) {
  const Ints shape = s.call.shape();
  Expr result = s.Run<"zeros">({}, {shape, s.call.dtype()});
  if (s.context.recording == nullptr || !IsDifferentiable(s.call.dtype())) {
    return result;
  }
  for (size_t i = 0; i < s.call.inputs.size(); ++i) {
    if (!s.has(i) || !IsDifferentiable(s.input(i).dtype())) continue;
    const Expr none =
        s.Between(s.Run<"expand_dims">({s.input(i)}, {0}), 0, 0, 0);
    result = result + s.Run<"reshape">({none}, {shape});
  }
  return result;
}

StatusOr<Tensors> ValuesOf(std::span<const Expr> exprs) {
  Tensors values;
  for (const Expr& expr : exprs) {
    TP_ASSIGN_OR_RETURN(values.emplace_back(), expr.value());
  }
  return values;
}

Status Rewrite(const Context& context, Call& call, Runner run) {
  return call.SetResult(call.rewrite(Scope(context, call, run)).value());
}

Status Decompose(const Context& context, Call& call, Runner run) {
  const OpDef& def = call.op->def;
  const Scope scope(context, call, run);
  if (def.decompose != nullptr) {
    return call.SetResult(def.decompose(scope).value());
  }
  if (def.decompose_all == nullptr) return Declined();
  return call.SetResults(def.decompose_all(scope));
}

}  // namespace tensorplug
