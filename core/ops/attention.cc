// Attention and its gradient.
//
// The last three axes of q, k and v are heads, tokens and width. Scores have
// the shape (..., heads, queries, keys). No derivative keeps them, and the
// decompositions make those of a block of queries at a time.

#include <algorithm>
#include <cmath>
#include <limits>
#include <string_view>
#include <vector>

#include "core/ops/backward.h"
#include "core/ops/rules.h"

namespace tensorplug {
namespace {

constexpr double kNoScore = -std::numeric_limits<double>::infinity();

Ints BatchOf(Ints shape) { return shape.first(shape.size() - 2); }
int64_t HeadsOf(Ints batch) { return batch.empty() ? 1 : batch.back(); }
int64_t TokensOf(const Expr& x) { return x.dims()[x.rank() - 2]; }

// The leading axes of k and v, broadcast together.
StatusOr<Dims> KeyBatch(const Call& call) {
  Dims batch = ToDims(BatchOf(call.input(1).dims()));
  TP_RETURN_IF_ERROR(BroadcastWith(batch, BatchOf(call.input(2).dims())));
  return batch;
}

// Whether several query heads share each of several key heads.
bool IsGrouped(int64_t heads, int64_t key_heads) {
  return heads > 1 && key_heads > 1 && heads != key_heads;
}

// The mask is input kMask, and any bias follows it.
// Canonical: scale is a number, unless the width of q is unknown, and a string
// in `causal` is "first" or "last".
template <bool kGroups, size_t kMask = 3>
Status AttentionShape(Call& call) {
  for (const size_t i : {0, 1, 2}) {
    TP_RETURN_IF_ERROR(CheckRankAtLeast(call.input(i), 2));
  }
  Dims& shape = call.shape() = ToDims(BatchOf(call.input(0).dims()));
  TP_ASSIGN_OR_RETURN(Dims batch, KeyBatch(call));
  if (kGroups && IsGrouped(HeadsOf(shape), HeadsOf(batch))) {
    if (shape.back() % batch.back() != 0) {
      return Invalid(
          "q has {} heads, which is no multiple of the {} of k and v",
          shape.back(), batch.back());
    }
    batch.back() = 1;
  }
  TP_RETURN_IF_ERROR(BroadcastWith(shape, batch));
  const Ints q = call.input(0).dims().last(2);
  const Ints k = call.input(1).dims().last(2);
  const Ints v = call.input(2).dims().last(2);
  if (!Compatible(q[1], k[1])) {
    return Invalid("q has width {}, but k has {}", q[1], k[1]);
  }
  if (!Compatible(k[0], v[0])) {
    return Invalid("k has {} tokens, but v has {}", k[0], v[0]);
  }
  shape.insert(shape.end(), {q[0], k[0]});
  for (size_t i = kMask; i < call.inputs.size(); ++i) {
    if (call.inputs[i] == nullptr) continue;
    TP_RETURN_IF_ERROR(
        Prefixed(call.op->input_param(i).name,
                 CheckBroadcastsTo(call.input(i).dims(), shape)));
  }
  shape.back() = v[1];
  if (call.attrs[0].kind == TP_NONE && q[1] != TP_UNKNOWN_DIM) {
    call.attrs[0] = Attr(1 / std::sqrt(std::max<int64_t>(q[1], 1)));
  }
  if (call.attrs[1].kind != TP_STRING) return OkStatus();
  return CanonicalChoice(call, 1, {"first", "last"});
}

Status AttentionBackwardShape(Call& call) {
  TP_RETURN_IF_ERROR((AttentionShape<true, 4>(call)));
  const auto same = [](Ints a, Ints b) {
    return std::ranges::equal(a, b, Compatible);
  };
  const Ints q = call.input(0).dims();
  const Ints k = call.input(1).dims();
  const Ints v = call.input(2).dims();
  if (q.size() < 3 || k.size() != q.size() ||
      !same(BatchOf(q), BatchOf(call.shape())) ||
      !same(BatchOf(k), BatchOf(v)) ||
      !same(q.first(q.size() - 3), k.first(k.size() - 3))) {
    return Invalid(
        "q, k and v need an axis of heads and equal axes before it, but have "
        "shapes {}, {} and {}",
        ShapeText(q), ShapeText(k), ShapeText(v));
  }
  if (!same(call.input(3).dims(), call.shape())) {
    return Invalid("the cotangent has shape {}, but the result has {}",
                   ShapeText(call.input(3).dims()), ShapeText(call.shape()));
  }
  call.AddResult(call.dtype(), ToDims(k));
  call.AddResult(call.dtype(), ToDims(v));
  return SameShape(call);
}

// The attribute `causal` of any of these ops, as the newer two have it.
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
  // Undoes that, for a tensor that had this shape.
  Expr Join(const Expr& x, Ints shape) const {
    return groups_ == 0 ? x : s_.Run<"reshape">({x}, {shape});
  }

  // Whether the decompositions know all that they need.
  bool known() const {
    return s_.attr(0).kind != TP_NONE &&
           (!aligns_last || std::min(queries(), keys()) >= 0);
  }
  // From the inputs, since `q` and `k` hold an error if splitting them failed.
  int64_t queries() const { return TokensOf(s_.input(0)); }
  int64_t keys() const { return TokensOf(s_.input(1)); }

  // The mask of the queries from `first` on, with causality applied.
  Expr Visible(const Expr& rows, const Expr& given, int64_t first) const {
    if (!causal) return given;
    if (aligns_last) first += keys() - queries();
    if (keys() >= 0 && first >= keys() - 1) return given;
    const Expr last = s_.IotaLike(rows, rows.rank() - 2) + first;
    const Expr past =
        s_.IotaLike(k, k.rank() - 2) <= s_.Run<"expand_dims">({last}, {1});
    return given.present() ? given & past : past;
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
  // Their rows of a tensor that has an axis of queries, or broadcasts along it.
  Expr Of(const Expr& x) const {
    if (whole || x.rank() < 2 || TokensOf(x) == 1) return x;
    return s.Between(x, x.rank() - 2, first, last);
  }

  Expr Weights(const Heads& h, const Expr& keys) const {
    const Expr queries = s.Wide(Of(h.q));
    Expr scores =
        s.Run<"matmul">({queries, s.Run<"matrix_transpose">({keys})}) *
        s.attr(0).f;
    Expr mask = h.Visible(queries, Of(h.mask), first);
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

Expr Attention(const Scope& s) {
  const Heads h(s, 3);
  return h.known() ? Attend(s, h) : Declined();
}

// Without a bias it is nn.attention, for which a device may have a kernel.
Expr GroupedAttention(const Scope& s) {
  const Heads h(s, 3);
  if (!h.known()) return Declined();
  if (h.bias.present()) return h.Join(Attend(s, h), s.call.shape());
  const bool shifted = h.aligns_last && h.queries() != h.keys();
  const Expr mask = shifted ? h.Visible(h.q, h.mask, 0) : h.mask;
  return h.Join(s.Run<"nn.attention">({h.q, h.k, h.v, mask},
                                      {s.attr(0), h.causal && !shifted}),
                s.call.shape());
}

// The cotangent of the scores, from that of the result.
Expr ScoreCotangent(const Scope& s, const Expr& weights, const Expr& values,
                    const Expr& g) {
  const Expr weighted =
      s.Run<"matmul">({g, s.Run<"matrix_transpose">({values})}) * weights;
  return weighted - weights * s.Run<"sum">({weighted}, {-1, {}, true});
}

StatusOr<Tensors> AttentionGradients(const Scope& s) {
  const Heads h(s, 4);
  if (!h.known()) return Declined();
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

Expr BiasCotangent(const Backward& b) {
  const Heads h(b, 3);
  if (!h.known()) return Declined();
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
  const Expr x = b.input(i);
  Dims shape = ToDims(BatchOf(g.dims()));
  if (i > 0) shape.back() = HeadsOf(KeyBatch(b.call).value());
  const int64_t heads = shape.back();
  shape.insert(shape.end(), x.dims().end() - 2, x.dims().end());
  if (!IsKnown(shape)) {
    const Expr lead = b.Run<"sum">({g}, {Ints(Dims{-2, -1}), {}, true});
    return x + b.ZerosLike(
                   b.Between(lead, g.rank() - 3, 0, heads < 0 ? kEnd : heads));
  }
  if (std::ranges::equal(shape, x.dims())) return x;
  return b.Run<"broadcast_to">({x}, {Ints(shape)});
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

constexpr uint32_t kAttentionTraits =
    TP_TRAIT_ABSOLUTE_BELOW_ONE | TP_TRAIT_FINITE_INPUTS;

constexpr OpDef kAttention[] = {
    {.signature = "nn.attention(q, k, v, mask: mask = None, "
                  "scale: float = None, causal: bool = False)",
     .doc = "softmax(q @ k.mT * scale) @ v on shapes (..., tokens, width); "
            "scale defaults to 1 / sqrt(width). A query attends where mask is "
            "true and, if causal, to no key past its own index. One that "
            "attends to nothing gives zeros.",
     .accepts = kFloats,
     .shape = AttentionShape<false>,
     .decompose = UnlessEmpty<Attention>,
     .derivative = {.reads = kReadsInputs, .rule_all = AttentionBackward},
     .samples = "[3, 4] [5, 4] [5, 2] None; "
                "[2, 3, 7, 8] [2, 3, 7, 8] [2, 3, 7, 8] [2, 1, 1, 7]; "
                "[2, 5, 4] [5, 4] [5, 3] None causal=True scale=0.25; "
                "[2, 3, 4] [2, 6, 4] [2, 6, 4] [3, 6] causal=True; "
                "[0, 4] [5, 4] [5, 2] None; [3, 4] [0, 4] [0, 2] None",
     .tolerance = 64,
     .traits = kAttentionTraits,
     .cost = TP_COST_PAIRS},
    {.signature = "nn.grouped_attention(q, k, v, mask: mask = None, "
                  "bias = None, *, scale: float = None, causal: str = None)",
     .doc = "As nn.attention, with bias added to the scaled scores. If k and v "
            "have fewer heads (axis -3) than q, consecutive heads of q share "
            "one. causal aligns the 'first' query with the first key, or the "
            "'last' with the last.",
     .accepts = kFloats,
     .shape = AttentionShape<true>,
     .decompose = UnlessEmpty<GroupedAttention>,
     .derivative = {.reads = kReadsInputs, .rule_all = AttentionBackward},
     .samples = "[3, 2] [4, 2] [4, 2] None [3, 4]; "
                "[4, 2, 2] [2, 3, 2] [2, 3, 2] None [4, 1, 3] causal='last'; "
                "[2, 6, 1, 8] [2, 2, 19, 8] [2, 2, 19, 4] [19] None; "
                "[2, 4, 7, 8] [1, 2, 9, 8] [1, 2, 9, 8] [4, 7, 9] [2, 1, 7, 9] "
                "causal='first' scale=0.25; "
                "[5, 4] [3, 4] [3, 2] None None causal='last'; "
                "[4, 0, 4] [2, 5, 4] [2, 5, 2] None [5]; "
                "[3, 4] [0, 4] [0, 2] None [3, 1]",
     .tolerance = 64,
     .traits = kAttentionTraits,
     .cost = TP_COST_PAIRS},
    {.signature = "nn.attention_backward(q, k, v, cotangent, "
                  "mask: mask = None, bias = None, *, scale: float = None, "
                  "causal: str = None)",
     .doc = "The cotangents of q, k and v in nn.grouped_attention. All have an "
            "axis of heads, and equal axes before it.",
     .accepts = kFloats,
     .shape = AttentionBackwardShape,
     .decompose_all = AttentionGradients,
     .samples = "[1, 3, 2] [1, 4, 2] [1, 4, 2] [1, 3, 2] None None; "
                "[4, 1, 2] [2, 3, 2] [2, 3, 2] [4, 1, 2] None [4, 1, 3] "
                "causal='last'; "
                "[2, 3, 7, 8] [2, 1, 9, 8] [2, 1, 9, 4] [2, 3, 7, 4] [7, 9] "
                "None causal='first' scale=0.25; "
                "[1, 0, 4] [1, 5, 4] [1, 5, 2] [1, 0, 2] None None; "
                "[1, 3, 4] [1, 0, 4] [1, 0, 2] [1, 3, 2] None None",
     .tolerance = 256,
     .traits = TP_TRAIT_NORMWISE | kAttentionTraits,
     .cost = TP_COST_PAIRS,
     .results = 3},
};

}  // namespace

std::span<const OpDef> AttentionOps() { return kAttention; }

}  // namespace tensorplug
