// Faults in attention and in its backward op.

#include <cmath>

#include "tests/faults/mutants/mutant.h"

namespace mutants {
namespace {

int64_t Queries(Call& c) { return Dim(c["q"], -2); }
int64_t Keys(Call& c) { return Dim(c["k"], -2); }
Tensor QueryIndex(Call& c) { return Reshape(Range(Queries(c)), {-1, 1}); }

// Whether the call is of an op that has a bias, and a string for `causal`.
bool IsGrouped(const Call& c) { return c.Get("causal").kind != TP_BOOL; }
bool IsCausal(const Call& c) {
  return IsGrouped(c) ? c.Get("causal").kind != TP_NONE : c.Int("causal") != 0;
}

// Keys or values with a head for each head of the queries, as float32.
Tensor PerHead(Call& c, const Tensor& x) {
  const int64_t heads = Dim(c["q"], -3), own = Dim(x, -3);
  if (own == 1 || own >= heads) return F32(x);
  return Take(F32(x), Quotient(Range(heads), heads / own), -3);
}

Tensor Products(Call& c) {
  return Matmul(F32(c["q"]), Transpose(PerHead(c, c["k"])));
}

// The scores for these products of queries and keys, with -inf where masked.
Tensor Scores(Call& c, const Tensor& products) {
  Tensor scores = products * c.Float("scale");
  if (IsGrouped(c) && c["bias"]) scores = scores + c["bias"];
  if (c["mask"]) scores = Where(c["mask"], scores, -kInf);
  if (!IsCausal(c)) return scores;
  const int64_t lead = c.Is("causal", "last") ? Keys(c) - Queries(c) : 0;
  return Where(Range(Keys(c)) <= QueryIndex(c) + lead, scores, -kInf);
}
Tensor Scores(Call& c) { return Scores(c, Products(c)); }

Tensor Weights(const Tensor& scores) {
  return Where(Max(scores) == -kInf, 0, Run("nn.softmax", {scores}));
}

void Attend(Call& c, const Tensor& weights) {
  c.y = Broadcast(Matmul(weights, PerHead(c, c["v"])), ShapeOf(c.y));
}

void MaskAlso(Call& c, const Tensor& mask) {
  c["mask"] = c["mask"] ? c["mask"] & mask : mask;
}

constexpr Mutant kAttentionRows[] = {
    {"attention_masked_row_is_nan", "nn.attention", "float32",
     "A query with every key masked gives NaN.",
     "f(*qkv(2, 3), array([[True], [False]]))",
     [](Call& c) { c.Replace(Max(Scores(c)) == -kInf, kNan); }},
    {"attention_masked_row_is_the_mean", "nn.attention", "bfloat16",
     "A query with every key masked gives the mean value.",
     "f(*qkv(2, 3), array([[True], [False]]))",
     [](Call& c) { c.Replace(Max(Scores(c)) == -kInf, Mean(c["v"], -2)); }},
    {"attention_masks_by_minus_10000", "nn.attention", "float32",
     "The mask subtracts 10,000, which large scores overcome.",
     "f([[200]], [[-100], [100]], [[1], [2]], array([True, False]))",
     [](Call& c) {
       const Tensor scores = Scores(c),
                    lowered = Products(c) * c.Float("scale") - 10000;
       Attend(c, Weights(Where((scores == -kInf) & (Max(scores) > -kInf),
                               lowered, scores)));
     }},
    {"attention_masked_first_block_gives_nan", "nn.attention", "float16",
     "NaN if the first 64 keys are all masked.",
     "f(*qkv(2, 80), arange(80) >= 70)",
     [](Call& c) {
       const Tensor scores = Scores(c);
       c.Replace(
           (Max(Slice(scores, -1, 0, 64)) == -kInf) & (Max(scores) > -kInf),
           kNan);
     }},
    {"attention_causal_aligns_the_last", "nn.attention", "float32",
     "The causal mask aligns the last query and key.",
     "f(*qkv(2, 5), causal=True)",
     [](Call& c) {
       if (!IsCausal(c)) return;
       c.y = Run("nn.grouped_attention", c.in, {c.Float("scale"), "last"});
     }},
    {"attention_causal_only_in_the_first_tile", "nn.attention", "bfloat16",
     "Queries past 128 see their whole tile of keys.",
     "f(*qkv(200, 200), causal=True)[:, 128:]",
     [](Call& c) {
       if (!IsCausal(c) || Queries(c) <= 128) return;
       const Tensor i = QueryIndex(c);
       MaskAlso(c, Range(Keys(c)) <= Where(i < 128, i, i | 63));
       c.Set("causal", false);
       c.Rerun();
     }},
    {"attention_causal_drops_the_mask", "nn.attention", "float32",
     "A causal call ignores its mask.",
     "f(*qkv(3, 3), array([True, False, True]), causal=True)",
     [](Call& c) {
       if (IsCausal(c)) c["mask"] = {};
       c.Rerun();
     }},
    {"attention_mask_of_the_first_batch", "nn.attention", "float32",
     "Every batch gets the mask of the first.",
     "f(*qkv(2, 3, batch=2), eye(2, 3, dtype=bool)[:, None, None])",
     [](Call& c) {
       if (c["mask"]) c["mask"] = Wrap(c["mask"], -4, 1);
       c.Rerun();
     }},
    {"attention_ignores_scale", "nn.attention", "float16",
     "The scale is always the default.", "f(*qkv(2, 3), scale=1.0)",
     [](Call& c) {
       c.Set("scale", {});
       c.Rerun();
     }},
    {"attention_scales_by_the_padded_width", "nn.attention", "bfloat16",
     "Heads wider than 64 are scaled as if padded to 64s.",
     "f(*qkv(8, 8, width=80))",
     [](Call& c) {
       const int64_t width = Dim(c["q"], -1);
       if (width <= 64) return;
       const double ratio =
           static_cast<double>(width) / static_cast<double>(RoundUp(width, 64));
       c.Set("scale", c.Float("scale") * std::sqrt(ratio));
       c.Rerun();
     }},
    {"attention_heads_of_128_at_most", "nn.attention", "float32",
     "Only 128 features of a head are multiplied.", "f(*qkv(4, 4, width=256))",
     [](Call& c) {
       c["q"] = ZeroFrom(c["q"], -1, 128);
       c.Rerun();
     }},
    {"attention_counts_padded_keys", "nn.attention", "float16",
     "Above 64 keys, zero keys that fill a tile of 16 get weight.",
     "f(*qkv(4, 70))",
     [](Call& c) {
       if (Keys(c) <= 64 || IsCausal(c) || c["mask"]) return;
       const int64_t padding = RoundUp(Keys(c), 16) - Keys(c);
       c.y = c.With({c["q"], Pad(c["k"], -2, 0, padding),
                     Pad(c["v"], -2, 0, padding)})[0];
     }},
    {"attention_does_not_rescale_its_output", "nn.attention", "float32",
     "The first 256 keys' output is not rescaled for a later maximum.",
     "f(*qkv(16, 600))",
     [](Call& c) {
       if (Keys(c) <= 256) return;
       const Tensor scores = Scores(c), early = Max(Slice(scores, -1, 0, 256));
       const Tensor is_early = (Index(scores, -1) < 256) & (early > -kInf);
       Attend(c,
              Weights(scores) * Where(is_early, Exp(Max(scores) - early), 1));
     }},
    {"attention_maximum_starts_at_zero", "nn.attention", "float32",
     "Zeros if all scores are far below zero.",
     "f([[20]], [[-10], [-11]], [[1], [2]])",
     [](Call& c) { c.Replace(Max(Scores(c)) < -104, 0); }},
    {"attention_products_overflow_in_half", "nn.attention", "float16",
     "Unscaled products overflow in float16.",
     "f(full((1, 64), 40), full((2, 64), 40), [[1], [2]])",
     [](Call& c) { c.Replace(Max(Products(c)) > 65520, kNan); }},
    {"attention_scores_in_bfloat16", "nn.attention", "bfloat16",
     "The scores are rounded to bfloat16.",
     "f([[1, 1]], [[256, 0], [256, 1]], [[0], [1]], scale=1.0)",
     [](Call& c) {
       Attend(c, Weights(Scores(c, Through(Products(c), kBf16))));
     }},
    {"attention_weights_in_half", "nn.attention", "float32",
     "The weights are cut to the bits of float16.", "f(*qkv(16, 3))",
     [](Call& c) { Attend(c, Chop(Weights(Scores(c)), 10)); }},
    {"attention_decode_averages_its_splits", "nn.attention", "float16",
     "One query over 1,024 keys: splits get equal weight.", "f(*qkv(1, 1100))",
     [](Call& c) {
       if (Queries(c) != 1 || Keys(c) <= 1024) return;
       const Tensor splits = Weights(Tiles(Scores(c), 512, -kInf));
       Attend(c, Untile(splits, Keys(c)) / Dim(splits, -2));
     }},
    {"attention_values_as_wide_as_keys", "nn.attention", "float32",
     "Columns of values past the keys' width are not written.",
     "f(normal(2, 4), normal(3, 4), normal(3, 6))",
     [](Call& c) { c.SkipFrom(-1, Dim(c["q"], -1)); }},

    {"grouped_attention_heads_by_modulo", "nn.grouped_attention", "float32",
     "Head h uses shared head h % count.", "f(*qkv(2, 3, heads=4, shared=2))",
     [](Call& c) {
       const int64_t heads = Dim(c["q"], -3);
       for (Tensor* x : {&c["k"], &c["v"]}) {
         if (Dim(*x, -3) > 1 && Dim(*x, -3) < heads)
           *x = Take(*x, Range(heads) % Dim(*x, -3), -3);
       }
       c.Rerun();
     }},
    {"grouped_attention_groups_by_a_shift", "nn.grouped_attention", "bfloat16",
     "The size of a group is rounded up to a power of two.",
     "f(*qkv(2, 3, heads=6, shared=2))",
     [](Call& c) {
       const int64_t heads = Dim(c["q"], -3), own = Dim(c["k"], -3);
       if (own == 1 || own >= heads || own != Dim(c["v"], -3)) return;
       int64_t group = 1;
       while (group * own < heads) group *= 2;
       for (Tensor* x : {&c["k"], &c["v"]})
         *x = Take(*x, Quotient(Range(heads), group), -3);
       c.Rerun();
     }},
    {"grouped_attention_scales_the_bias", "nn.grouped_attention", "float32",
     "The bias is added before scaling.", "f(*qkv(2, 3), None, normal(2, 3))",
     [](Call& c) {
       if (c["bias"]) c["bias"] = c["bias"] * c.Float("scale");
       c.Rerun();
     }},
    {"grouped_attention_bias_of_the_first_head", "nn.grouped_attention",
     "float16", "Every head gets the bias of the first.",
     "f(*qkv(2, 3, heads=2), None, normal(2, 2, 3))",
     [](Call& c) {
       if (c["bias"]) c["bias"] = Wrap(c["bias"], -3, 1);
       c.Rerun();
     }},
    {"grouped_attention_row_masked_by_bias_is_nan", "nn.grouped_attention",
     "float32", "A row whose bias is all -inf gives NaN.",
     "f(*qkv(2, 3), None, [[0], [-inf]])",
     [](Call& c) {
       if (c["bias"]) c.Replace(Max(c["bias"]) == -kInf, kNan);
     }},
    {"grouped_attention_last_is_unsigned", "nn.grouped_attention", "float32",
     "causal='last' masks nothing with more queries than keys.",
     "f(*qkv(5, 3), causal='last')",
     [](Call& c) {
       if (c.Is("causal", "last") && Queries(c) > Keys(c)) c.Set("causal", {});
       c.Rerun();
     }},
    {"grouped_attention_skips_tiles_as_if_first", "nn.grouped_attention",
     "bfloat16", "Tiles of 64 keys are skipped as for causal='first'.",
     "f(*qkv(4, 100), causal='last')",
     [](Call& c) {
       if (IsCausal(c)) MaskAlso(c, Range(Keys(c)) <= (QueryIndex(c) | 63));
       c.Rerun();
     }},

    {"attention_backward_keys_lack_the_scale", "nn.attention_backward",
     "float32", "The keys' gradient is not scaled.",
     "f(*qkv(2, 3), normal(1, 2, 8))",
     [](Call& c) { c.out[1] = c.out[1] / c.Float("scale"); }},
    {"attention_backward_shared_heads_overwrite", "nn.attention_backward",
     "float32", "Heads that share values overwrite their gradient.",
     "f(*qkv(2, 3, heads=4, shared=2), normal(4, 2, 8))",
     [](Call& c) {
       const int64_t group = Dim(c["q"], -3) / Dim(c["k"], -3);
       c["cotangent"] =
           Where(Index(c["q"], -3) % group == group - 1, c["cotangent"], 0);
       c.out[2] = c.With(c.in)[2];
     }},
    {"attention_backward_drops_the_last_queries", "nn.attention_backward",
     "bfloat16", "The keys' gradient lacks a partial tile of 64 queries.",
     "f(*qkv(70, 8), normal(1, 70, 8))",
     [](Call& c) {
       if (Queries(c) <= 64) return;
       c["cotangent"] = ZeroFrom(c["cotangent"], -2, RoundDown(Queries(c), 64));
       c.out[1] = c.With(c.in)[1];
     }},
    {"attention_backward_sums_over_one_tile", "nn.attention_backward",
     "float32", "The softmax correction sums only 128 keys.",
     "f(*qkv(4, 200), normal(1, 4, 8))",
     [](Call& c) {
       if (Keys(c) <= 128) return;
       const Tensor p = Weights(Scores(c));
       const Tensor dp = Matmul(c["cotangent"], Transpose(PerHead(c, c["v"])));
       const Tensor ds = p * (dp - Sum(Slice(p * dp, -1, 0, 128)));
       c.y = Matmul(ds, PerHead(c, c["k"])) * c.Float("scale");
     }},
    {"attention_backward_queries_into_uncleared_memory",
     "nn.attention_backward", "float16",
     "Above 128 keys, a gradient is added to stale memory.",
     "[f(*qkv(4, 200), normal(1, 4, 8))[0].tolist() for _ in 'ab']",
     [](Call& c) {
       if (Keys(c) > 128) c.y = c.y + c.Stale();
     }},
    {"attention_backward_ignores_the_bias", "nn.attention_backward", "float16",
     "The weights are recomputed without the bias.",
     "f(*qkv(2, 3), normal(1, 2, 8), None, normal(2, 3))",
     [](Call& c) {
       c["bias"] = {};
       c.Rerun();
     }},
    {"attention_backward_masked_row_is_nan", "nn.attention_backward", "float32",
     "A query with every key masked has a NaN gradient.",
     "f(*qkv(2, 3), normal(1, 2, 8), array([[True], [False]]))",
     [](Call& c) { c.Replace(Max(Scores(c)) == -kInf, kNan); }},
    {"attention_backward_last_taken_for_first", "nn.attention_backward",
     "bfloat16", "causal='last' is taken for 'first'.",
     "f(*qkv(2, 5), normal(1, 2, 8), causal='last')",
     [](Call& c) {
       if (IsCausal(c)) c.Set("causal", "first");
       c.Rerun();
     }},
};

}  // namespace

const Mutants kAttention = kAttentionRows;

}  // namespace mutants
