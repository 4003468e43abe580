// Attention and its gradient. Their decompositions would multiply halves as
// float32, which takes a GPU or a TPU many times as long.

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "plugins/tpu/lowering/cudnn_attention.h"
#include "plugins/tpu/lowering/products.h"
#include "plugins/tpu/lowering/table.h"

namespace tp::tpu {
namespace {

int64_t TokensOf(const Value& x) { return x.shape[x.rank() - 2]; }
int64_t HeadsOf(const Value& x) {
  return x.rank() < 3 ? 1 : x.shape[x.rank() - 3];
}

Value MatrixTranspose(const Value& x) {
  Shape swap = Axes(x.rank());
  std::swap(swap[swap.size() - 2], swap.back());
  return Transpose(x, swap);
}

Value OverRows(std::string_view op, const Value& x) {
  Shape column = x.shape;
  column.back() = 1;
  return Reshape(Reduce(op, x, Axes(1, x.rank() - 1)), column);
}

// Regroups the rows of (..., heads, tokens, width) into so many heads. That
// makes the query heads that share a key head into one, or parts them again.
Value Regrouped(const Value& x, int64_t heads) {
  Shape shape = x.shape;
  shape.end()[-2] = HeadsOf(x) * TokensOf(x) / heads;
  shape.end()[-3] = heads;
  return Reshape(x, shape);
}

// A node of any of the three ops.
class Attention {
 public:
  // `mask` is the place of that input, and any bias follows it.
  Attention(const Node& n, size_t mask)
      : n_(n), mask_(mask), key_heads_(std::max(HeadsOf(n[1]), HeadsOf(n[2]))) {
    if (n[0].size() == 0 || n[1].size() == 0 || n[2].size() == 0) {
      throw Error(TP_DECLINED, "one of its operands is empty");
    }
    const TpAttr& causal = n.attrs[1];
    if (causal.kind == TP_STRING) {
      const bool last = std::string_view(causal.string) == "last";
      diagonal_ = last ? TokensOf(n[1]) - TokensOf(n[0]) : 0;
    } else if (causal.kind == TP_BOOL && causal.i != 0) {
      diagonal_ = 0;
    }
  }

  std::optional<CudnnAttention> InCudnn() const {
    if (!n_.target.has_cudnn || MayHideAllKeys() || diagonal_.value_or(0) != 0)
      return std::nullopt;
    CudnnAttention call = {n_[0], n_[1], n_[2], n_.attrs[0].f,
                           diagonal_.has_value()};
    // Grouped attention comes here with two axes of heads. Joined again, they
    // give the call that its gradient makes.
    if (key_heads_ == 1 && call.q.rank() == 5 && call.k.rank() == 5 &&
        call.v.shape == call.k.shape && call.q.shape[1] == call.k.shape[1]) {
      for (Value* x : {&call.q, &call.k, &call.v}) {
        const Shape s = x->shape;
        *x = Reshape(*x, {s[0], s[1] * s[2], s[3], s[4]});
      }
    }
    return call.Fits() ? std::optional(call) : std::nullopt;
  }

  // In float32, if the operands are halves.
  Value Weights() const {
    Value scores = Times(n_[0], MatrixTranspose(n_[1]), true) * n_.attrs[0].f;
    if (n_.has(mask_ + 1))
      scores = scores + Convert(n_[mask_ + 1], scores.dtype);
    const Value none = Like(scores, -HUGE_VAL);
    if (diagonal_) {
      const Type square = {kInt32, {TokensOf(n_[0]), TokensOf(n_[1])}};
      const Value past = Iota(n_.builder, square, 1) <=
                         Iota(n_.builder, square, 0) + *diagonal_;
      scores = Select(past, scores, none);
    }
    if (n_.has(mask_)) scores = Select(n_[mask_], scores, none);
    const Value e = Map("exponential", scores - OverRows("maximum", scores));
    const Value weights = e / OverRows("add", e);
    // A row with nothing to attend to has come out as NaN.
    return MayHideAllKeys() ? Select(scores == none, Like(weights, 0), weights)
                            : weights;
  }

  // The product of something by query head with something by key head.
  Value Times(const Value& a, const Value& b, bool wide) const {
    const int64_t heads = HeadsOf(a);
    if (key_heads_ == 1 || key_heads_ >= heads)
      return Product(n_.target, a, b, wide);
    return Regrouped(Product(n_.target, Regrouped(a, key_heads_), b, wide),
                     heads);
  }

  // a.mT @ b, summed over the query heads that share a key head.
  Value OverQueries(const Value& a, const Value& b, bool wide) const {
    return Product(n_.target, MatrixTranspose(Regrouped(a, key_heads_)),
                   Regrouped(b, key_heads_), wide);
  }

 private:
  bool MayHideAllKeys() const {
    return n_.has(mask_) || n_.has(mask_ + 1) || diagonal_.value_or(0) < 0;
  }

  const Node& n_;
  const size_t mask_;
  const int64_t key_heads_;
  // If causal, query i sees the keys up to i + diagonal.
  std::optional<int64_t> diagonal_;
};

Value Attend(const Node& n) {
  if (TokensOf(n[1]) == 0) return Zeros(n.builder, n.result);
  const Attention attention(n, 3);
  if (const auto cudnn = attention.InCudnn()) return cudnn->Result();
  return attention.Times(Convert(attention.Weights(), n[2].dtype), n[2], false);
}

// The decomposition takes padded lengths, so it needs no new executables as a
// text grows. It is slow only with a bias, and then for many queries of halves.
Value AttendInGroups(const Node& n) {
  if (!n.has(4) || !IsHalf(n[0].dtype) || TokensOf(n[0]) < 32)
    throw Error(TP_DECLINED, "its decomposition is as fast");
  return Attend(n);
}

Values Cotangents(const Node& n) {
  const Attention attention(n, 4);
  if (const auto cudnn = attention.InCudnn()) {
    Values found = cudnn->Cotangents(n[3]);
    for (size_t i = 0; i < 3; ++i) found[i] = Reshape(found[i], n[i].shape);
    return found;
  }
  const DLDataType dtype = n[0].dtype;
  const Value weights = attention.Weights();
  const Value weighted =
      attention.Times(n[3], MatrixTranspose(n[2]), true) * weights;
  const Value scores =
      Convert(weighted - weights * OverRows("add", weighted), dtype);
  const double scale = n.attrs[0].f;
  return {Convert(attention.Times(scores, n[1], true) * scale, dtype),
          Convert(attention.OverQueries(scores, n[0], true) * scale, dtype),
          Convert(attention.OverQueries(Convert(weights, dtype), n[3], false),
                  dtype)};
}

constexpr Lowering kAttention[] = {
    {"nn.attention", kFloats, Attend},
    {"nn.grouped_attention", kFloats, AttendInGroups},
    {.op = "nn.attention_backward",
     .accepts = kFloats,
     .lower_all = Cotangents},
};

}  // namespace

std::span<const Lowering> AttentionLowerings() { return kAttention; }

}  // namespace tp::tpu
