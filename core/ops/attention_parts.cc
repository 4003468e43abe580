// Attention in terms of other ops. No derivative keeps the scores, and the
// decompositions make those of a block of queries at a time.

#include <algorithm>
#include <limits>
#include <string_view>
#include <vector>

#include "core/ops/attention.h"

namespace tensorplug {
namespace {

constexpr double kNoScore = -std::numeric_limits<double>::infinity();

int64_t TokensOf(const Expr& x) { return x.dims()[x.rank() - 2]; }

// The attribute `causal` as None, "first" or "last". nn.attention has a bool
// there, where the other two ops have that string.
Attr Alignment(const Scope& s) {
  const Attr causal = s.attr(1);
  if (causal.kind != TP_BOOL) return causal;
  return causal.i != 0 ? Attr("first") : Attr();
}

// The inputs of a call, with shared key heads turned into broadcasting: their
// heads become two axes, the group and the place in it.
class Heads {
 public:
  // `mask` is the place of that input, and any bias follows it.
  Heads(const Scope& s, size_t mask) : s_(s) {
    const int64_t key_heads = HeadsOf(KeyBatch(s.call).value());
    if (IsGrouped(HeadsOf(BatchOf(s.input(0).dims())), key_heads)) {
      groups_ = key_heads;
    }
    q = Split(s.input(0));
    k = Split(s.input(1));
    v = Split(s.input(2));
    this->mask = Split(s.input(mask));
    if (mask + 1 < s.call.inputs.size()) bias = Split(s.input(mask + 1));
    // A mask or a bias that failed would otherwise pass for an absent one.
    for (const Expr* optional : {&this->mask, &bias}) {
      if (!optional->value().ok()) q = *optional;
    }
    causal = Alignment(s).kind == TP_STRING;
    aligns_last = causal && std::string_view(Alignment(s).string) == "last";
  }

  Expr Split(const Expr& x) const {
    if (groups_ == 0 || x.rank() < 3) return x;
    const int64_t heads = x.dims()[x.rank() - 3];
    if (heads <= groups_) return s_.Run<"expand_dims">({x}, {-3});
    Dims shape = ToDims(x.dims());
    shape.end()[-3] = heads / groups_;
    shape.insert(shape.end() - 3, groups_);
    return s_.Run<"reshape">({x}, {Ints(shape)});
  }
  // Undoes Split, for a tensor that had `shape`.
  Expr Join(const Expr& x, Ints shape) const {
    return groups_ == 0 ? x : s_.Run<"reshape">({x}, {shape});
  }

  // The default scale is not known if the width differs between components.
  bool knows_scale() const { return s_.attr(0).kind != TP_NONE; }
  // Whether it is known at which key causality stops each query.
  bool knows_diagonal() const {
    return !aligns_last || std::min(queries(), keys()) >= 0;
  }
  // From the inputs, since `q` and `k` hold an error if splitting them failed.
  int64_t queries() const { return TokensOf(s_.input(0)); }
  int64_t keys() const { return TokensOf(s_.input(1)); }

  // The mask of the queries from `first` on, with causality applied. `ones`
  // gives bools, all true, whose last axes are those queries and the keys.
  Expr Visible(const Expr& given, int64_t first, const auto& ones) const {
    if (!causal) return given;
    Expr past;
    if (knows_diagonal()) {
      if (aligns_last) first += keys() - queries();
      if (keys() >= 0 && first >= keys() - 1) return given;
      past = s_.Run<"tril">({ones()}, {first});
    } else {
      // With unknown lengths there is only one block. Flipping an upper
      // triangle aligns the diagonal with the last query and the last key.
      past = s_.Run<"flip">({s_.Run<"triu">({ones()})}, {Ints(Dims{-2, -1})});
    }
    return given.present() ? s_.Run<"logical_and">({given, past}) : past;
  }

  Expr q, k, v, mask, bias;
  bool causal;
  bool aligns_last;

 private:
  const Scope& s_;
  int64_t groups_ = 0;
};

// Some of the queries, against all the keys.
struct QueryBlock {
  // The block's rows of a tensor that has an axis of queries, or that
  // broadcasts along that axis.
  Expr Of(const Expr& x) const {
    if (whole || x.rank() < 2 || TokensOf(x) == 1) return x;
    return s.Between(x, x.rank() - 2, first, last);
  }

  Expr Weights(const Heads& h, const Expr& keys) const {
    const Expr queries = s.Wide(Of(h.q));
    Expr scores =
        s.Run<"matmul">({queries, s.Run<"matrix_transpose">({keys})}) *
        s.attr(0).f;
    Expr mask = h.Visible(Of(h.mask), first, [&] {
      return s.Run<"ones_like">({scores}, {kBool});
    });
    if (h.bias.present()) {
      const Expr bias = s.Wide(Of(h.bias));
      scores = scores + bias;
      mask = mask.present() ? mask & (bias != kNoScore) : bias != kNoScore;
    }
    if (!mask.value().ok()) return mask;
    if (!mask.present()) return s.Run<"nn.softmax">({scores});
    // A row with nothing to attend to comes out of softmax as NaN.
    return s.Where(mask, s.Run<"nn.softmax">({s.Where(mask, scores, kNoScore)}),
                   0);
  }

  const Scope& s;
  int64_t first = 0;
  int64_t last = 0;
  bool whole = true;
};

// `result` is the shape of the result of attention.
std::vector<QueryBlock> QueryBlocks(const Scope& s, Ints result) {
  constexpr int64_t kScores = int64_t{1} << 22;
  constexpr int64_t kLeastQueries = 128;
  const int64_t queries = TokensOf(s.input(0));
  const int64_t keys = TokensOf(s.input(1));
  if (!IsKnown(result) || Contains(result, 0) || keys <= 0) return {{s}};
  const int64_t size =
      std::max(kScores / CountOf(BatchOf(result)) / keys, kLeastQueries);
  if (size >= queries) return {{s}};
  std::vector<QueryBlock> blocks;
  for (int64_t first = 0; first < queries; first += size) {
    blocks.push_back({s, first, std::min(first + size, queries), false});
  }
  return blocks;
}

Expr JoinQueries(const Scope& s, const std::vector<Expr>& blocks) {
  if (blocks.size() == 1) return blocks[0];
  return s.Run(BuiltIn<"concat">(), blocks, {-2});
}

void Accumulate(Expr& total, const Expr& term) {
  if (total.value().ok()) total = total.present() ? total + term : term;
}

Expr Attend(const Scope& s, const Heads& h) {
  const Expr keys = s.Wide(h.k);
  const Expr values = s.Wide(h.v);
  std::vector<Expr> blocks;
  for (const QueryBlock& block : QueryBlocks(s, s.call.shape())) {
    blocks.push_back(
        s.Narrow(s.Run<"matmul">({block.Weights(h, keys), values})));
  }
  return JoinQueries(s, blocks);
}

// The cotangent of the scores, from that of the result.
Expr ScoreCotangent(const Scope& s, const Expr& weights, const Expr& values,
                    const Expr& g) {
  const Expr weighted =
      s.Run<"matmul">({g, s.Run<"matrix_transpose">({values})}) * weights;
  return weighted - weights * s.Run<"sum">({weighted}, {-1, {}, true});
}

Expr BiasCotangent(const Backward& b) {
  const Heads h(b, 3);
  if (!h.knows_scale()) return Declined();
  const Expr keys = b.Wide(h.k);
  const Expr values = b.Wide(h.v);
  const Expr g = h.Split(b.cotangent());
  const bool by_query = h.bias.rank() >= 2 && TokensOf(h.bias) != 1;
  std::vector<Expr> blocks(by_query ? 0 : 1);
  for (const QueryBlock& block : QueryBlocks(b, b.call.shape())) {
    const Expr part = b.SumLike(
        ScoreCotangent(b, block.Weights(h, keys), values, b.Wide(block.Of(g))),
        block.Of(h.bias));
    Accumulate(by_query ? blocks.emplace_back() : blocks[0], part);
  }
  return h.Join(JoinQueries(b, blocks), b.input(4).dims());
}

// Input `i` with the leading axes of `g`, but with its own heads if it is k or
// v, and those are fewer.
Expr Unbroadcast(const Backward& b, size_t i, const Expr& g) {
  Expr x = b.input(i);
  Dims shape = ToDims(BatchOf(g.dims()));
  if (i > 0) shape.back() = HeadsOf(KeyBatch(b.call).value());
  shape.insert(shape.end(), x.dims().end() - 2, x.dims().end());
  if (!IsKnown(shape)) {
    // Adding zeros broadcasts on each component to that component's lengths.
    const auto leading = [&](const Expr& y, const Dims& dropped) {
      return b.ZerosLike(b.Run<"sum">({y}, {Ints(dropped), {}, true}));
    };
    if (i == 0) return x + leading(g, {-2, -1});
    return x + (leading(g, {-3, -2, -1}) + leading(b.input(3 - i), {-2, -1}));
  }
  if (std::ranges::equal(shape, x.dims())) return x;
  return b.Run<"broadcast_to">({x}, {Ints(shape)});
}

}  // namespace

Expr Attention(const Scope& s) {
  const Heads h(s, 3);
  return h.knows_scale() ? Attend(s, h) : Declined();
}

// Without a bias it is nn.attention, for which a device may have a kernel.
Expr GroupedAttention(const Scope& s) {
  const Heads h(s, 3);
  if (!h.knows_scale() || !h.knows_diagonal()) return Declined();
  if (h.bias.present()) return h.Join(Attend(s, h), s.call.shape());
  const bool shifted = h.aligns_last && h.queries() != h.keys();
  const auto ones = [&] {
    return s.Run<"ones">({}, {Ints(Dims{h.queries(), h.keys()}), kBool});
  };
  const Expr mask = shifted ? h.Visible(h.mask, 0, ones) : h.mask;
  return h.Join(s.Run<"nn.attention">({h.q, h.k, h.v, mask},
                                      {s.attr(0), h.causal && !shifted}),
                s.call.shape());
}

StatusOr<Tensors> AttentionGradients(const Scope& s) {
  const Heads h(s, 4);
  if (!h.knows_scale()) return Declined();
  const Expr keys = s.Wide(h.k);
  const Expr values = s.Wide(h.v);
  const Expr cotangent = h.Split(s.input(3));
  const auto over_queries = [&](const Expr& a, const Expr& b, const Expr& of) {
    return s.SumLike(s.Run<"matmul">({s.Run<"matrix_transpose">({a}), b}), of);
  };
  std::vector<Expr> dq;
  Expr dk;
  Expr dv;
  for (const QueryBlock& block : QueryBlocks(s, s.input(3).dims())) {
    const Expr g = s.Wide(block.Of(cotangent));
    const Expr weights = block.Weights(h, keys);
    const Expr scores = ScoreCotangent(s, weights, values, g);
    dq.push_back(s.Run<"matmul">({scores, keys}));
    Accumulate(dk, over_queries(scores, s.Wide(block.Of(h.q)), keys));
    Accumulate(dv, over_queries(weights, g, values));
  }
  Expr results[] = {JoinQueries(s, dq) * s.attr(0).f, dk * s.attr(0).f, dv};
  for (size_t i = 0; i < std::size(results); ++i) {
    results[i] = s.Narrow(h.Join(results[i], s.call.results[i].shape));
  }
  return ValuesOf(results);
}

StatusOr<Tensors> AttentionBackward(const Backward& b) {
  if (Contains(b.call.shape(), 0)) return b.Zeros();
  Expr g = b.cotangent();
  if (g.rank() == 2) g = b.Run<"expand_dims">({g}, {0});
  std::vector<Expr> gradients;
  if (b.request.wanted[0] < 3) {
    gradients = b.RunAll<"nn.attention_backward">(
        {Unbroadcast(b, 0, g), Unbroadcast(b, 1, g), Unbroadcast(b, 2, g), g,
         b.input(3), b.call.inputs.size() > 4 ? b.input(4) : Expr()},
        {b.attr(0), Alignment(b)});
  }
  std::vector<Expr> pulled;
  for (const size_t i : b.request.wanted) {
    pulled.push_back(i < 3 ? gradients[i] : BiasCotangent(b));
  }
  return ValuesOf(pulled);
}

}  // namespace tensorplug
