// Attention and its gradient. Their decompositions would multiply halves as
// float32, which takes a GPU or a TPU many times as long.

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>
#include <utility>
#include <vector>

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

// Regroups the rows of (..., heads, tokens, width) into `heads` heads. This
// merges the query heads that share a key head, or separates them again.
Value Regrouped(const Value& x, int64_t heads) {
  Shape shape = x.shape;
  shape.end()[-2] = HeadsOf(x) * TokensOf(x) / heads;
  shape.end()[-3] = heads;
  return Reshape(x, shape);
}

// The part of an axis from `first` to `last`, where -1 is the last axis. An
// input that is absent, or broadcasts along the axis, stays as it is.
Value Between(const Value& x, int64_t axis, int64_t first, int64_t last) {
  if (x.rank() < -axis || x.shape.end()[axis] == 1) return x;
  Shape start(x.rank(), 0);
  Shape shape = x.shape;
  start.end()[axis] = first;
  shape.end()[axis] = last - first;
  return Slice(x, start, shape, Shape(x.rank(), 1));
}

// Attention's weights are `exponentials` over `sums`, in float32 for halves.
struct Softmax {
  Value exponentials, sums;
};

// A node of any of the three ops, or some of its queries.
struct Attention {
  // `mask_at` is the place of that input, and any bias follows it.
  Attention(const Node& n, size_t mask_at)
      : target(n.target), q(n[0]), k(n[1]), v(n[2]), scale(n.attrs[0].f) {
    if (q.size() == 0 || k.size() == 0 || v.size() == 0) {
      throw Error(TP_DECLINED, "one of its operands is empty");
    }
    // A GPU may multiply widened halves in TF32, which has all their digits.
    if (IsHalf(q.dtype) && target.platform == "cuda")
      target.precision = "DEFAULT";
    if (mask_at > 3) cotangent = n[3];
    if (n.has(mask_at)) mask = n[mask_at];
    if (n.has(mask_at + 1)) bias = n[mask_at + 1];
    const TpAttr& causal = n.attrs[1];
    if (causal.kind == TP_STRING) {
      const bool last = std::string_view(causal.string) == "last";
      diagonal = last ? TokensOf(k) - TokensOf(q) : 0;
    } else if (causal.kind == TP_BOOL && causal.i != 0) {
      diagonal = 0;
    }
  }

  int64_t key_heads() const { return std::max(HeadsOf(k), HeadsOf(v)); }

  std::optional<CudnnAttention> InCudnn() const {
    if (!target.has_cudnn || mask.present() || bias.present() ||
        diagonal.value_or(0) != 0)
      return std::nullopt;
    CudnnAttention call = {q, k, v, scale, diagonal.has_value()};
    // Grouped attention comes here with two axes of heads. Joined again, they
    // give the call that its gradient makes.
    if (key_heads() == 1 && q.rank() == 5 && k.rank() == 5 &&
        v.shape == k.shape && q.shape[1] == k.shape[1]) {
      for (Value* x : {&call.q, &call.k, &call.v}) {
        const Shape s = x->shape;
        *x = Reshape(*x, {s[0], s[1] * s[2], s[3], s[4]});
      }
    }
    return call.Fits() ? std::optional(call) : std::nullopt;
  }

  // Long causal attention is cut into runs of queries, each with only the keys
  // that it can see. That leaves out three eighths of the scores.
  std::vector<Attention> Blocks() const {
    constexpr int64_t kBlocks = 4;
    constexpr int64_t kLeastQueries = 512;
    const int64_t queries = TokensOf(q);
    if (!diagonal || *diagonal < 0 || queries < kLeastQueries) return {*this};
    std::vector<Attention> blocks(kBlocks, *this);
    for (int64_t i = 0; i < kBlocks; ++i) {
      Attention& b = blocks[i];
      const int64_t first = queries * i / kBlocks;
      const int64_t last = queries * (i + 1) / kBlocks;
      const int64_t keys = std::min(TokensOf(k), last + *diagonal);
      for (Value* x : {&b.q, &b.cotangent, &b.mask, &b.bias})
        *x = Between(*x, -2, first, last);
      for (Value* x : {&b.mask, &b.bias}) *x = Between(*x, -1, 0, keys);
      for (Value* x : {&b.k, &b.v}) *x = Between(*x, -2, 0, keys);
      b.diagonal = *diagonal + first;
    }
    return blocks;
  }

  // The wide product of `a`, which has a matrix for each query head, and `b`,
  // which has one for each key head.
  Value Times(const Value& a, const Value& b) const {
    const int64_t heads = HeadsOf(a);
    if (key_heads() == 1 || key_heads() >= heads)
      return Product(target, a, b, true);
    return Regrouped(Product(target, Regrouped(a, key_heads()), b, true),
                     heads);
  }

  // a.mT @ b, summed over the query heads that share a key head.
  Value OverQueries(const Value& a, const Value& b) const {
    return Product(target, MatrixTranspose(Regrouped(a, key_heads())),
                   Regrouped(b, key_heads()), true);
  }

  Softmax Weights() const {
    Value scores = Times(q, MatrixTranspose(k)) * scale;
    if (bias.present()) scores = scores + Convert(bias, scores.dtype);
    const Value none = Like(scores, -HUGE_VAL);
    if (diagonal) {
      const Type square = {kInt32, {TokensOf(q), TokensOf(k)}};
      const Value past = Iota(*q.builder, square, 1) <=
                         Iota(*q.builder, square, 0) + *diagonal;
      scores = Select(past, scores, none);
    }
    if (mask.present()) scores = Select(mask, scores, none);
    // A row with nothing to attend to gets zeros.
    const Value greatest = OverRows("maximum", scores);
    const Value is_hidden = greatest == none;
    // Scaled to sum to at most 1, so that their product with v cannot overflow.
    const Value e =
        Map("exponential",
            scores - Select(is_hidden, Like(none, 0), greatest)) *
        (1.0 / static_cast<double>(std::bit_ceil<uint64_t>(TokensOf(k))));
    return {e, Select(is_hidden, Like(none, 1), OverRows("add", e))};
  }

  Target target;
  Value q, k, v, cotangent, mask, bias;  // The last three may be absent.
  double scale;
  // If causal, query i sees the keys up to i + diagonal.
  std::optional<int64_t> diagonal;
};

Value Attend(const Node& n) {
  if (TokensOf(n[1]) == 0) return Zeros(n.builder, n.result);
  const Attention whole(n, 3);
  if (const auto cudnn = whole.InCudnn()) return cudnn->Result();
  Values results;
  for (const Attention& a : whole.Blocks()) {
    const auto [e, sums] = a.Weights();
    // Dividing the result, and not the weights, saves a pass over the scores.
    // Halves need that pass anyway, to round the weights.
    results.push_back(IsHalf(a.v.dtype)
                          ? a.Times(Convert(e / sums, a.v.dtype), a.v)
                          : a.Times(e, a.v) / sums);
  }
  return Concat(results, results[0].rank() - 2);
}

// Op by op, a decomposition is better than the lowerings below: it holds few
// scores at a time, and needs no new executables as a text grows.
void DeclineIfEager(const Node& n) {
  if (n.is_eager) throw Error(TP_DECLINED, "it is decomposed when it is eager");
}

// Without a bias, the decomposition is nn.attention.
Value AttendInGroups(const Node& n) {
  if (!n.has(4) || !IsHalf(n[0].dtype))
    throw Error(TP_DECLINED, "its decomposition is as fast");
  DeclineIfEager(n);
  return Attend(n);
}

Values Cotangents(const Node& n) {
  const Attention whole(n, 4);
  if (const auto cudnn = whole.InCudnn()) {
    Values found = cudnn->Cotangents(n[3]);
    for (size_t i = 0; i < 3; ++i) found[i] = Reshape(found[i], n[i].shape);
    return found;
  }
  DeclineIfEager(n);
  // A block covers only the first keys, so its term is padded with zeros.
  const auto add = [](Value& total, const Value& term, const Shape& shape) {
    const Shape zeros(term.rank(), 0);
    const Value padded = Pad(term, zeros, zeros, shape);
    total = total.present() ? total + padded : padded;
  };
  const DLDataType dtype = n[0].dtype;
  // The cotangents of the scores may lie far outside the range of float16.
  const DLDataType for_scores = dtype == kFloat16 ? kFloat32 : dtype;
  Values dq;
  Value dk;
  Value dv;
  for (const Attention& a : whole.Blocks()) {
    const auto [e, sums] = a.Weights();
    const Value weights = e / sums;
    const Value weighted = a.Times(a.cotangent, MatrixTranspose(a.v)) * weights;
    const Value scores =
        Convert(weighted - weights * OverRows("add", weighted), for_scores);
    dq.push_back(a.Times(scores, Convert(a.k, for_scores)));
    add(dk, a.OverQueries(scores, Convert(a.q, for_scores)), n[1].shape);
    add(dv, a.OverQueries(Convert(weights, dtype), a.cotangent), n[2].shape);
  }
  return {Convert(Concat(dq, n[0].rank() - 2) * whole.scale, dtype),
          Convert(dk * whole.scale, dtype), Convert(dv, dtype)};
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
