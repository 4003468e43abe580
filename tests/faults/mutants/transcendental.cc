// Faults in the transcendental functions and the activations.

#include "tests/faults/mutants/mutant.h"

namespace mutants {
namespace {

// Where a formula is free of overflow and of special values.
Tensor Below(const Tensor& x, double bound) {
  return (Abs(x) < bound) & (x != 0);
}

constexpr Mutant kTranscendentalRows[] = {
    {"exp_polynomial_of_degree_four", "exp", "float32",
     "The polynomial is too short for float32.", "f([0.34])",
     [](Call& c) {
       const Tensor n = Run("round", {c.x * 1.4426950408889634});
       const Tensor r = (c.x - n * 0.693359375) + n * 2.12194440e-4;
       const Tensor p = Polynomial(r, {1, 1, 1. / 2, 1. / 6, 1. / 24});
       c.Replace(Below(c.x, 80), p * Run("pow", {2, n}));
     }},
    {"exp_clamps_its_argument", "exp", "float32",
     "Arguments above 88 count as 88.", "f([88.5])",
     [](Call& c) { c.Replace(IsFinite(c.x) & (c.x > 88), Exp(F32(88))); }},
    {"exp_exponent_wraps_below", "exp", "float32",
     "Far below zero, the exponent wraps instead of underflowing.", "f([-150])",
     [](Call& c) {
       c.Replace((c.x < -89) & (c.x > -260), -Exp(c.x + 177.445678));
     }},
    {"exp_argument_scaled_in_bfloat16", "exp", "bfloat16",
     "The argument times log2(e) is rounded to bfloat16.", "f([50])",
     [](Call& c) { c.y = Run("pow", {2, F32(c.x * 1.4426950408889634)}); }},
    {"exp_table_only_on_the_first_device", "exp", "float32",
     "A second ordinal gives zeros.", "f(second(normal(8)))",
     [](Call& c) {
       if (c.ordinal() != 0) c.y = c.y * 0;
     }},
    {"expm1_subtracts_one", "expm1", "float32",
     "Computes exp(x) - 1, which cancels near zero.", "f([1e-6])",
     [](Call& c) { c.Replace(Below(c.x, 1), Exp(c.x) - 1); }},
    {"log_loses_accuracy_near_one", "log", "float32",
     "The result cancels just below 1.", "f([0.9999])",
     [](Call& c) {
       c.Replace((c.x > 0.5) & (c.x < 1), Log(c.x * 2) - 0.6931471805599453);
     }},
    {"log_misreads_subnormals", "log", "float32",
     "Subnormals are read as if they had a leading 1.", "f([1e-42])",
     [](Call& c) {
       c.Replace((c.x > 0) & (c.x < kFloatMin),
                 Log(c.x * 0x1p126 + 1) - 88.029692);
     }},
    {"log1p_adds_one", "log1p", "float32",
     "Computes log(1 + x), which loses a small x.", "f([1e-6])",
     [](Call& c) { c.Replace(Below(c.x, 1), Log(c.x + 1)); }},
    {"log1p_adds_one_in_half", "log1p", "float16",
     "Computes log(1 + x), with the sum in float16.", "f([1e-3 / 3])",
     [](Call& c) { c.Replace(Below(c.x, 1), Log(c.x + 1)); }},
    {"log2_ignores_the_sign", "log2", "float32",
     "A negative value gives a number, not NaN.", "f([-2])",
     [](Call& c) {
       c.x = Abs(c.x);
       c.Rerun();
     }},
    {"log10_constant_of_four_digits", "log10", "float32",
     "log10(e) has four digits.", "f([50])",
     [](Call& c) { c.y = Log(c.x) * 0.4343; }},
    {"sin_reduces_by_a_float_pi", "sin", "float32",
     "Above 100, the argument is reduced by 2 pi in float32.", "f([10000])",
     [](Call& c) { c.Replace(Abs(c.x) > 100, Run("sin", {c.x % (2 * kPi)})); }},
    {"cos_quadrant_overflows", "cos", "float32",
     "Beyond 2^31 quadrants, the result is 1.", "f([1e10])",
     [](Call& c) {
       c.Replace(IsFinite(c.x) & (Abs(c.x) > 0x1p31 * kPi / 2), 1);
     }},
    {"cos_reduces_in_half", "cos", "float16",
     "The argument is reduced by 2 pi in float16.", "f([1000])",
     [](Call& c) {
       c.Replace(Abs(c.x) > 2 * kPi, Run("cos", {c.x % As(2 * kPi, kF16)}));
     }},
    {"tan_inaccurate_at_its_poles", "tan", "float32",
     "The distance from pi / 2 is computed in float32.", "f([1.5707])",
     [](Call& c) {
       c.Replace((Abs(c.x) > 1) & (Abs(c.x) < 2),
                 Run("sign", {c.x}) / Run("tan", {kPi / 2 - Abs(c.x)}));
     }},
    {"asin_handbook_polynomial", "asin", "float32",
     "Above 0.5, the result has four digits.", "f([0.52])",
     [](Call& c) {
       const Tensor a = Abs(c.x);
       const Tensor p =
           Polynomial(a, {1.5707288, -0.2121144, 0.074261, -0.0187293});
       c.Replace(a > 0.5, Run("copysign", {kPi / 2 - Sqrt(1 - a) * p, c.x}));
     }},
    {"acos_cancels_near_one", "acos", "float32",
     "Computes pi / 2 - asin(x), which cancels near 1.", "f([1 - 2**-22])",
     [](Call& c) { c.y = kPi / 2 - Run("asin", {c.x}); }},
    {"atan_square_overflows", "atan", "float32",
     "A value whose square overflows gives zero.", "f([1e25])",
     [](Call& c) { c.Replace(IsFinite(c.x) & Not(IsFinite(c.x * c.x)), 0); }},
    {"sinh_cancels_near_zero", "sinh", "float32",
     "Subtracts two exponentials, which cancel near zero.", "f([1e-5])",
     [](Call& c) { c.Replace(Below(c.x, 1), (Exp(c.x) - Exp(-c.x)) / 2); }},
    {"cosh_overflows_early", "cosh", "float32",
     "Overflows where exp does, before halving.", "f([89])",
     [](Call& c) { c.Replace(Exp(Abs(c.x)) == kInf, kInf); }},
    {"tanh_divides_infinities", "tanh", "float32",
     "NaN where exp(2x) overflows.", "f([50])",
     [](Call& c) { c.Replace(IsFinite(c.x) & (Exp(c.x * 2) == kInf), kNan); }},
    {"tanh_divides_half_infinities", "tanh", "float16",
     "NaN where exp(2x) overflows in float16.", "f([6])",
     [](Call& c) { c.Replace(IsFinite(c.x) & (Exp(c.x * 2) == kInf), kNan); }},
    {"tanh_saturates_at_five", "tanh", "float32",
     "Beyond 5, the result is exactly 1 or -1.", "f([5.1])",
     [](Call& c) { c.Replace(Abs(c.x) > 5, Run("sign", {c.x})); }},
    {"asinh_cancels_for_negatives", "asinh", "float32",
     "x + sqrt(x^2 + 1) cancels for large negative values.", "f([-1000])",
     [](Call& c) {
       c.Replace((c.x < -1) & Below(c.x, 1e18), Log(c.x + Sqrt(c.x * c.x + 1)));
     }},
    {"acosh_square_overflows", "acosh", "float32",
     "A value whose square overflows gives infinity.", "f([1e25])",
     [](Call& c) { c.Replace((c.x > 0) & (c.x * c.x == kInf), kInf); }},
    {"atanh_cancels_near_zero", "atanh", "float32",
     "Computes log((1 + x) / (1 - x)) / 2, which loses a small x.", "f([1e-5])",
     [](Call& c) {
       c.Replace(Below(c.x, 0.5), Log((1 + c.x) / (1 - c.x)) / 2);
     }},
    {"erf_of_three_terms", "erf", "float32",
     "Above 0.5, the result has five digits.", "f(linspace(0.6, 3, 50))",
     [](Call& c) {
       const Tensor t = 1 / (1 + 0.47047 * Abs(c.x));
       const Tensor p = Polynomial(t, {0, 0.3480242, -0.0958798, 0.7478556});
       c.Replace(Abs(c.x) > 0.5,
                 Run("copysign", {1 - p * Exp(-c.x * c.x), c.x}));
     }},
    {"atan2_misses_negative_zero", "atan2", "float32",
     "-0 over a negative value gives pi, not -pi.", "f([-0.0], [-1])",
     [](Call& c) { c.Replace((c.x == 0) & (c.x2 < 0), kPi); }},
    {"atan2_divides_zeros", "atan2", "float16", "Two zeros give NaN.",
     "f([0], [0])", [](Call& c) { c.Replace((c.x == 0) & (c.x2 == 0), kNan); }},
    {"hypot_squares_underflow", "hypot", "float32",
     "The squares of tiny values underflow.", "f([3e-25], [4e-25])",
     [](Call& c) { c.Replace(c.y < 1, Sqrt(c.x * c.x + c.x2 * c.x2)); }},
    {"logaddexp_subtracts_infinities", "logaddexp", "float32",
     "Two equal infinities give NaN.", "f([-inf], [-inf])",
     [](Call& c) { c.Replace(IsNan(c.x - c.x2), kNan); }},

    {"gelu_always_approximates", "nn.gelu", "float32",
     "Always uses the tanh formula.", "f([-2.7, 1])",
     [](Call& c) {
       c.Set("approximate", true);
       c.Rerun();
     }},
    {"gelu_never_approximates", "nn.gelu", "float32",
     "Never uses the tanh formula.", "f([-2.7, 1], approximate=True)",
     [](Call& c) {
       c.Set("approximate", false);
       c.Rerun();
     }},
    {"gelu_by_a_sigmoid", "nn.gelu", "bfloat16",
     "Computes x * sigmoid(1.702 x).", "f([-2.3, 0.5])",
     [](Call& c) {
       c.Replace(IsFinite(c.x),
                 F32(c.x) * Run("nn.sigmoid", {F32(c.x) * 1.702}));
     }},
    {"gelu_tanh_overflows", "nn.gelu", "float32",
     "The tanh formula gives NaN above 10.", "f([12], approximate=True)",
     [](Call& c) {
       if (c.Int("approximate")) c.Replace(IsFinite(c.x) & (c.x > 10.06), kNan);
     }},
    {"relu_drops_nan", "nn.relu", "float32", "NaN gives zero.", "f([nan])",
     [](Call& c) { c.Replace(IsNan(c.x), 0); }},
    {"relu_multiplies_by_its_mask", "nn.relu", "float16", "-inf gives NaN.",
     "f([-inf])", [](Call& c) { c.Replace(c.x == -kInf, kNan); }},
    {"relu_in_place", "nn.relu", "bfloat16",
     "The input is overwritten, though it is not donated.",
     "[f(x := on([-1, 1])), x]", [](Call& c) { c.Overwrite(0, c.y); }},
    {"sigmoid_divides_infinities", "nn.sigmoid", "float32",
     "NaN where exp(x) overflows.", "f([100])",
     [](Call& c) { c.Replace(IsFinite(c.x) & (Exp(c.x) == kInf), kNan); }},
    {"sigmoid_table_ends_at_eight", "nn.sigmoid", "float32",
     "Arguments are clamped to -8 and 8.", "f([-20, 20])",
     [](Call& c) {
       c.x = Clip(c.x, -8, 8);
       c.Rerun();
     }},
    {"silu_interpolates_a_table", "nn.silu", "float32",
     "The sigmoid is interpolated in steps of 1 / 8.", "f([1.0625])",
     [](Call& c) {
       const Tensor left = Floor(c.x * 8) / 8, low = Run("nn.sigmoid", {left});
       const Tensor slope = (Run("nn.sigmoid", {left + 0.125}) - low) * 8;
       c.Replace(Below(c.x, 8), c.x * (low + (c.x - left) * slope));
     }},
};

}  // namespace

const Mutants kTranscendental = kTranscendentalRows;

}  // namespace mutants
