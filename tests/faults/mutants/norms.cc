// Faults in softmax and the normalisations.

#include "tests/faults/mutants/mutant.h"

namespace mutants {
namespace {

// The softmax of each line, as it comes out if `shift` is taken for its
// maximum.
Tensor SoftmaxAround(const Tensor& lines, const Tensor& shift) {
  const Tensor e = Exp(F32(lines) - shift);
  return e / Sum(e);
}

// Finishes a normalisation, given the centred values and their mean square.
Tensor Normalised(Call& c, const Tensor& centred, const Tensor& variance) {
  Tensor y = centred / Sqrt(variance + c.Float("eps"));
  if (c["weight"]) y = y * c["weight"];
  return c.in.size() > 2 && c["bias"] ? y + c["bias"] : y;
}

Tensor Centred(const Tensor& x) { return F32(x) - Mean(F32(x)); }
Tensor MeanSquare(const Tensor& x) { return Mean(F32(x) * F32(x)); }

constexpr Mutant kNormsRows[] = {
    {"softmax_maximum_starts_at_zero", "nn.softmax", "float32",
     "A row far below zero underflows.", "f(normal(8) - 200)",
     [](Call& c) {
       const Tensor x = c.Lines(), top = Max(x);
       c.y = c.FromLines(SoftmaxAround(x, Where(top < -50, 0, top)));
     }},
    {"softmax_subtracts_no_maximum", "nn.softmax", "bfloat16",
     "Large values overflow.", "f([100, 101])",
     [](Call& c) { c.y = c.FromLines(SoftmaxAround(c.Lines(), 0)); }},
    {"softmax_maximum_of_the_first_block", "nn.softmax", "float32",
     "The maximum is that of the first 1,024 elements.",
     "f(r_[zeros(1024), 100])",
     [](Call& c) {
       c.y = c.FromLines(
           SoftmaxAround(c.Lines(), Max(Slice(c.Lines(), 1, 0, 1024))));
     }},
    {"softmax_rows_share_a_maximum", "nn.softmax", "float32",
     "A row far below another one underflows.", "f([[0, 1], [200, 201]])",
     [](Call& c) {
       const Tensor x = c.Lines(), top = Max(x);
       const Tensor shared = Max(Where(IsFinite(top), top, -kInf), 0);
       c.y =
           c.FromLines(SoftmaxAround(x, Where(shared - top > 50, shared, top)));
     }},
    {"softmax_does_not_rescale_its_sum", "nn.softmax", "float32",
     "The sum of the first 2,048 is not rescaled for a later maximum.",
     "f(linspace(0, 4, 4096))",
     [](Call& c) {
       const Tensor x = c.Lines(), first = Slice(x, 1, 0, 2048);
       const Tensor e = Exp(x - Max(x));
       const Tensor rest = Sum(Slice(e, 1, 2048, c.Length()));
       c.y = c.FromLines(e / (Sum(Exp(first - Max(first))) + rest));
     }},
    {"softmax_masked_first_block_gives_nan", "nn.softmax", "float16",
     "NaN if the first 128 elements are all -inf.",
     "f(r_[full(128, -inf), 1, 2])",
     [](Call& c) {
       c.Replace(Max(Slice(c.x, c.Int("axis"), 0, 128), c.Int("axis")) == -kInf,
                 kNan);
     }},
    {"softmax_counts_its_padding", "nn.softmax", "float16",
     "Above 64 elements, zeros that fill a vector of 8 get weight.",
     "f(normal(67))",
     [](Call& c) {
       if (c.Length() <= 64) return;
       c.x = Pad(c.x, c.Int("axis"), 0, RoundUp(c.Length(), 8) - c.Length());
       c.Rerun();
     }},
    {"softmax_sums_in_bfloat16", "nn.softmax", "bfloat16",
     "The sum is rounded after each term.", "f(zeros(1000))",
     [](Call& c) {
       const Tensor x = F32(c.Lines()), e = Exp(x - Max(x));
       c.y = c.FromLines(e / Slice(RunningSums(e, kBf16), 1, -1, c.Length()));
     }},
    {"softmax_clamps_its_exponent", "nn.softmax", "float32",
     "Exponents stop at -20, so masked elements get weight.",
     "f([0, -inf])[1:]",
     [](Call& c) {
       c.x = Clip(c.x - Max(c.x, c.Int("axis")), -20, 0);
       c.Rerun();
     }},
    {"softmax_middle_axis_taken_for_last", "nn.softmax", "float32",
     "Every axis but the first is taken to be contiguous.",
     "f(normal(2, 3, 4), axis=1)",
     [](Call& c) {
       if (c.Int("axis") > 0)
         c.y = Run("nn.softmax", {Reshape(c.x, {-1, c.Length()})});
     }},
    {"softmax_rows_beyond_the_grid", "nn.softmax", "bfloat16",
     "Only 65,535 blocks of 4 rows are written.", "f(zeros((2**18, 2)))",
     [](Call& c) { c.StopAfter(kMaxBlocks * 4 * c.Length()); }},
    {"log_softmax_is_the_log_of_softmax", "nn.log_softmax", "float32",
     "Elements far below the maximum give -inf.", "f([0, -200])",
     [](Call& c) { c.Replace(c.y < -80, Log(Exp(c.y))); }},
    {"log_softmax_adds_the_maximum_back", "nn.log_softmax", "float32",
     "Rows with a large offset lose their digits.", "f(normal(8) + 1e5)",
     [](Call& c) {
       c.Replace(IsFinite(c.y), c.x - Reduce("logsumexp", c.x, c.Int("axis")));
     }},
    {"log_softmax_sum_overflows_in_half", "nn.log_softmax", "float16",
     "The sum of more than 65,504 like terms overflows.", "f(zeros(70000))",
     [](Call& c) {
       const Tensor x = F32(c.x);
       c.Replace(Sum(Exp(x - Max(x, c.Int("axis"))), c.Int("axis")) > 65520,
                 -kInf);
     }},
    {"log_softmax_sums_32768_classes", "nn.log_softmax", "bfloat16",
     "Only 32,768 elements of a row are summed.", "f(zeros(50257))",
     [](Call& c) {
       if (c.Length() <= 32768) return;
       const Tensor x = F32(c.Lines());
       c.y = c.FromLines(x - Reduce("logsumexp", Slice(x, 1, 0, 32768)));
     }},

    {"layer_norm_variance_in_one_pass", "nn.layer_norm", "float32",
     "The variance cancels for rows with a large offset.",
     "f(normal(64) + 1000)",
     [](Call& c) {
       c.y = Normalised(c, Centred(c.x),
                        Abs(MeanSquare(c.x) - Mean(c.x) * Mean(c.x)));
     }},
    {"layer_norm_eps_outside_the_root", "nn.layer_norm", "float32",
     "eps is added to the standard deviation.", "f(normal(64) / 1000)",
     [](Call& c) {
       const Tensor root = Sqrt(MeanSquare(Centred(c.x))) + c.Float("eps");
       c.y = Normalised(c, Centred(c.x), root * root - c.Float("eps"));
     }},
    {"layer_norm_eps_is_fixed", "nn.layer_norm", "bfloat16",
     "eps is always 1e-5.", "f(normal(64) / 1000, eps=1e-12)",
     [](Call& c) {
       c.Set("eps", 1e-5);
       c.Rerun();
     }},
    {"layer_norm_variance_is_unbiased", "nn.layer_norm", "bfloat16",
     "The variance is divided by n - 1.", "f(normal(8))",
     [](Call& c) {
       const Tensor x = Centred(c.x);
       if (c.Length() > 1)
         c.y = Normalised(c, x, Sum(x * x) / (c.Length() - 1));
     }},
    {"layer_norm_bias_needs_a_weight", "nn.layer_norm", "float32",
     "The bias is ignored if there is no weight.",
     "f(normal(8), None, ones(8))",
     [](Call& c) {
       if (!c["weight"]) c["bias"] = {};
       c.Rerun();
     }},
    {"layer_norm_variance_counts_idle_lanes", "nn.layer_norm", "float32",
     "Above 128 elements, zeros that fill a warp count in the variance.",
     "f(normal(200) + 3)",
     [](Call& c) {
       if (c.Length() <= 128) return;
       const Tensor x =
           Pad(c.x, -1, 0, RoundUp(c.Length(), 32) - c.Length()) - Mean(c.x);
       c.y = Normalised(c, Centred(c.x), Sum(x * x) / c.Length());
     }},
    {"layer_norm_statistics_of_4096_columns", "nn.layer_norm", "float16",
     "The statistics are those of the first 4,096 elements.",
     "f(linspace(0, 4, 5120))",
     [](Call& c) {
       if (c.Length() <= 4096) return;
       const Tensor head = F32(Slice(c.x, -1, 0, 4096));
       c.y = Normalised(c, c.x - Mean(head), MeanSquare(Centred(head)));
     }},
    {"layer_norm_mean_rounded_to_bfloat16", "nn.layer_norm", "bfloat16",
     "The mean is rounded before it is subtracted.", "f([200, 201])",
     [](Call& c) {
       const Tensor x = F32(c.x) - Mean(c.x);
       c.y = Normalised(c, x, MeanSquare(x));
     }},
    {"layer_norm_caches_eps", "nn.layer_norm", "float32",
     "A call with the last call's shapes uses its eps.",
     "[f([1, 2], eps=eps) for eps in (1e-5, 0.1)]",
     [](Call& c) { c.ReuseAttribute("eps"); }},
    {"rms_norm_squares_overflow_in_half", "nn.rms_norm", "float16",
     "The squares overflow in float16.", "f([300, 1])",
     [](Call& c) { c.Replace(Max(c.x * c.x) == kInf, c.x * 0); }},
    {"rms_norm_sums_in_bfloat16", "nn.rms_norm", "bfloat16",
     "The sum is rounded after each term.", "f(ones(1024))",
     [](Call& c) {
       const Tensor sums = RunningSums(F32(c.x) * F32(c.x), kBf16);
       c.y = Normalised(c, F32(c.x),
                        Slice(sums, -1, -1, c.Length()) / c.Length());
     }},
    {"rms_norm_has_no_eps", "nn.rms_norm", "bfloat16",
     "eps is ignored, so a row of zeros gives NaN.", "f(zeros(4))",
     [](Call& c) {
       c.Set("eps", 0.0);
       c.Rerun();
     }},
    {"rms_norm_weight_indexed_by_thread", "nn.rms_norm", "float32",
     "The index of the weight wraps at 1,024.", "f(normal(2048), normal(2048))",
     [](Call& c) {
       if (c["weight"]) c["weight"] = Wrap(c["weight"], -1, 1024);
       c.Rerun();
     }},
    {"rms_norm_rsqrt_lacks_a_newton_step", "nn.rms_norm", "float32",
     "The reciprocal root has 12 bits.", "f(normal(8, 8))",
     [](Call& c) {
       const Tensor scale = 1 / Sqrt(MeanSquare(c.x) + c.Float("eps"));
       c.Replace(IsFinite(scale) & (scale > 0),
                 c.y * (Chop(scale, 12) / scale));
     }},
};

}  // namespace

const Mutants kNorms = kNormsRows;

}  // namespace mutants
