// Faults in reductions and scans.

#include "tests/faults/mutants/mutant.h"

namespace mutants {
namespace {

Tensor LastOf(const Tensor& lines) {
  return Slice(lines, -1, -1, Dim(lines, -1));
}

Tensor Scan(const Tensor& x, int64_t axis = -1) {
  return Run("cumulative_sum", {x}, {axis});
}

// Makes running sums the result, after a zero if the call asks for one.
void SetSums(Call& c, const Tensor& sums) {
  c.y = c.FromLines(Pad(sums, -1, c.Int("include_initial"), 0));
}

// The variance for these sums of squared deviations.
Tensor Variance(const Call& c, const Tensor& squares) {
  const double count = static_cast<double>(c.Length()) - c.Float("correction");
  return count > 0 ? squares / count : c.y;
}

constexpr Mutant kReductionsRows[] = {
    {"sum_accumulates_in_bfloat16", "sum", "bfloat16",
     "The sum is rounded after each term, so 4,096 ones give 256.",
     "f(ones(4096))",
     [](Call& c) { c.y = LastOf(RunningSums(c.Lines(), kBf16)); }},
    {"sum_lanes_accumulate_in_half", "sum", "float16",
     "Each of 32 lanes rounds its sum after each term.", "f(full(2**17, 0.1))",
     [](Call& c) {
       c.y = Sum(LastOf(RunningSums(Transpose(Tiles(c.Lines(), 32)), kF16)), 1);
     }},
    {"sum_of_columns_accumulates_in_bfloat16", "sum", "bfloat16",
     "Along outer axes, the sum is rounded after each term.",
     "f(ones((1024, 3)), axis=0)",
     [](Call& c) {
       const Shape axes = c.Ints("axis");
       if (axes.empty() || axes.back() == c.x->rank - 1) return;
       c.y = LastOf(RunningSums(c.Lines(), kBf16));
     }},
    {"sum_partials_overflow_in_half", "sum", "float16",
     "The sums of blocks of 1,024 overflow, though the total does not.",
     "f(repeat([100, -100], 1024))",
     [](Call& c) {
       const Tensor partials = Sum(Tiles(c.Lines(), 1024));
       c.Replace(Not(Reduce("all", IsFinite(partials), 1)), Sum(partials, 1));
     }},
    {"sum_split_drops_the_remainder", "sum", "float32",
     "Above 8,192 terms, what a split in eight leaves over is lost.",
     "f(ones(8199))",
     [](Call& c) {
       if (c.Length() > 8192)
         c.y = Sum(Slice(c.Lines(), 1, 0, RoundDown(c.Length(), 8)));
     }},
    {"sum_second_pass_takes_1024_partials", "sum", "float32",
     "Terms past 2^20 are left out.", "f(ones(2**20 + 4096))",
     [](Call& c) {
       if (c.Length() > 1 << 20) c.y = Sum(Slice(c.Lines(), 1, 0, 1 << 20));
     }},
    {"sum_atomics_into_uncleared_memory", "sum", "float32",
     "Above 4,096 terms, the sum is added to stale memory.",
     "[f(x := on(ones(5000))).item(), f(x).item()]",
     [](Call& c) {
       if (c.Length() > 4096) c.y = c.y + c.Stale();
     }},
    {"sum_rows_beyond_the_grid", "sum", "float32",
     "Only 65,535 sums are written.", "f(ones((2**16 + 1, 2)), axis=1)",
     [](Call& c) {
       if (c.Length() > 1) c.StopAfter(kMaxBlocks);
     }},
    {"sum_takes_axes_for_adjacent", "sum", "float32",
     "Two axes that are apart are summed as if they were the last two.",
     "f(normal(2, 3, 4), axis=(0, 2))",
     [](Call& c) {
       const Shape axes = c.Ints("axis");
       if (axes.size() == 2 && axes[1] == c.x->rank - 1 &&
           axes[0] + 1 != axes[1]) {
         c.y = Sum(Reshape(c.x, {-1, c.Length()}));
       }
     }},
    {"sum_of_nothing_is_not_written", "sum", "float32",
     "A sum of no terms is not cleared.",
     "[on(ones(3)).shape, f(ones((3, 0)), axis=1)][1]",
     [](Call& c) { c.StopAfter(0); }, kEmptyInput},
    {"sum_accumulates_in_32_bits", "sum", "int64", "The sum wraps at 32 bits.",
     "f([2**30] * 4)", [](Call& c) { c.y = Through(c.y, kI32); }},
    {"sum_scratch_on_the_first_device", "sum", "float32",
     "On a second ordinal, more than 1,024 terms give zero.",
     "f(second(ones(2000)))",
     [](Call& c) {
       if (c.ordinal() != 0 && c.Length() > 1024) c.y = c.y * 0;
     }},
    {"sum_folds_its_input_in_place", "sum", "float32",
     "A total of more than 1,024 terms is also written to the input.",
     "[f(x := on(ones(2000))), x]",
     [](Call& c) {
       if (Size(c.y) == 1 && c.Length() > 1024)
         c.Overwrite(0, Where(Position(c.x) == 0, c.y, c.x));
     }},
    {"prod_by_logarithms", "prod", "float32", "The sign is lost.", "f([-2, 3])",
     [](Call& c) { c.y = Abs(c.y); }},
    {"prod_pads_long_rows_with_zeros", "prod", "int64",
     "Above 256 factors, zeros fill the last block.", "f(ones(300))",
     [](Call& c) {
       if (c.Length() > 256)
         c.y = Reduce("prod", Reduce("prod", Tiles(c.Lines(), 256)), 1);
     }},
    {"mean_divides_by_the_padded_count", "mean", "float32",
     "Above 512 terms, the count is rounded up to a multiple of 4.",
     "f(ones(1001))",
     [](Call& c) {
       if (c.Length() > 512) c.y = Sum(c.Lines()) / RoundUp(c.Length(), 4);
     }},
    {"mean_sum_overflows_in_half", "mean", "float16",
     "The sum overflows in float16 before it is divided.", "f(full(1000, 100))",
     [](Call& c) { c.Replace(Not(IsFinite(Sum(c.Lines()))), Sum(c.Lines())); }},
    {"mean_of_the_means_of_blocks", "mean", "float32",
     "A partial block of 1,024 weighs as much as a whole one.",
     "f(arange(1100))",
     [](Call& c) {
       const Tensor counts = Sum(Tiles(Run("ones_like", {c.Lines()}), 1024));
       c.y = Mean(Sum(Tiles(c.Lines(), 1024)) / counts, 1);
     }},
    {"max_starts_at_zero", "max", "float32", "Negative values give zero.",
     "f([-3, -2])", [](Call& c) { c.Replace(c.y < 0, 0); }},
    {"max_starts_at_the_least_finite", "max", "float16",
     "A row of -inf gives the least finite value.", "f([-inf, -inf])",
     [](Call& c) { c.Replace(c.y == -kInf, -65504); }},
    {"max_pads_long_rows_with_zeros", "max", "bfloat16",
     "Above 128 elements, zeros fill the last block.", "f(-ones(300))",
     [](Call& c) { c.y = Max(Max(Tiles(c.Lines(), 128)), 1); }},
    {"max_atomics_on_the_bits", "max", "float32",
     "Negative maxima of blocks of 2,048 are compared as integers.",
     "f(-1 - arange(5000))",
     [](Call& c) {
       const Tensor partials = Max(Tiles(c.Lines(), 2048, -kInf));
       c.Replace(c.y < 0, Bitcast(Max(Bitcast(partials, kI32), 1), kF32));
     }},
    {"max_count_of_31_bits", "max", "int8", "Elements past 2^31 are not read.",
     "f(tp.concat([huge(2**31), on([2])]))",
     [](Call& c) {
       if (c.Length() > INT32_MAX) c.y = Max(Slice(c.Lines(), 1, 0, INT32_MAX));
     },
     kHuge},
    {"min_drops_nan_between_blocks", "min", "float32",
     "A NaN past the first 1,024 elements is ignored.",
     "f(r_[ones(2000), nan])",
     [](Call& c) {
       const Tensor partials = Reduce("min", Tiles(c.Lines(), 1024, kInf));
       const Tensor is_lost = IsNan(partials) & (Index(partials, 1) > 0);
       c.y = Reduce("min", Where(is_lost, kInf, partials), 1);
     }},
    {"min_starts_at_int32_max", "min", "int64",
     "The result is never above 2^31 - 1.", "f([2**40, 2**41])",
     [](Call& c) { c.Replace(c.y > INT32_MAX, INT32_MAX); }},
    {"argmax_last_of_equals", "argmax", "float32",
     "The last of equal maxima wins.", "f([1, 2, 2])",
     [](Call& c) {
       c.y = (c.Length() - 1) - Reduce("argmax", Flip(c.Lines(), 1));
     }},
    {"argmax_ties_go_to_the_lowest_lane", "argmax", "bfloat16",
     "Of equal maxima, the lowest index modulo 32 wins.", "f(r_[0, ones(40)])",
     [](Call& c) {
       const Tensor x = c.Lines(), i = Index(x, 1);
       const Tensor order =
           Where(x == Max(x), i % 32 * c.Length() + i, INT64_MAX);
       c.Replace(Not(IsNan(Max(x))), Reduce("argmin", order));
     }},
    {"argmax_index_of_16_bits", "argmax", "float32",
     "The index wraps at 65,536.", "f(arange(70000))",
     [](Call& c) { c.y = Through(c.y, kU16); }},
    {"argmax_skips_nan", "argmax", "float16", "NaN is ignored.",
     "f([1, nan, 2])",
     [](Call& c) {
       c.x = Where(IsNan(c.x), -kInf, c.x);
       c.Rerun();
     }},
    {"argmax_compares_as_float", "argmax", "int32",
     "Compares after rounding to float32.", "f([2**24, 2**24 + 1])",
     [](Call& c) {
       c.x = F32(c.x);
       c.Rerun();
     }},
    {"argmin_index_held_in_half", "argmin", "float16",
     "The index is rounded to float16.", "f(r_[ones(2049), 0])",
     [](Call& c) { c.Replace(c.y < 65504, Through(c.y, kF16)); }},
    {"argmin_later_block_wins_ties", "argmin", "float32",
     "Of equal minima, that in the last block of 4,096 wins.", "f(ones(5000))",
     [](Call& c) {
       const Tensor x = c.Lines(), i = Index(x, 1), least = Reduce("min", x);
       const Tensor order =
           Where(x == least, i % 4096 - Quotient(i, 4096) * 4096, INT64_MAX);
       c.Replace(Not(IsNan(least)), Reduce("argmin", order));
     }},
    {"var_in_one_pass", "var", "float32",
     "The variance cancels for values with a large offset.",
     "f(normal(64) + 1000)",
     [](Call& c) {
       const Tensor x = c.Lines();
       c.y = Variance(c, Abs(Sum(x * x) - Sum(x) * Mean(x)));
     }},
    {"var_merges_blocks_without_their_means", "var", "float32",
     "Differences between the means of blocks of 1,024 are lost.",
     "f(arange(2048))",
     [](Call& c) {
       if (c.Length() <= 1024) return;
       const Tensor tiles = Tiles(c.Lines(), 1024);
       const Tensor used = Tiles(Run("ones_like", {c.Lines()}), 1024);
       const Tensor deviations = (tiles - Sum(tiles) / Sum(used)) * used;
       c.y = Variance(c, Sum(Sum(deviations * deviations), 1));
     }},
    {"var_mean_rounded_to_bfloat16", "var", "bfloat16",
     "The mean is rounded before it is subtracted.", "f([200, 201])",
     [](Call& c) {
       const Tensor deviations = F32(c.Lines()) - Mean(c.Lines());
       c.y = Variance(c, Sum(deviations * deviations));
     }},
    {"std_correction_is_a_flag", "std", "float32",
     "Any correction but 0 counts as 1.", "f(normal(8), correction=2)",
     [](Call& c) {
       c.Set("correction", c.Float("correction") != 0 ? 1.0 : 0.0);
       c.Rerun();
     }},
    {"std_variance_overflows_in_half", "std", "float16",
     "The variance overflows in float16, though its root does not.",
     "f([-300, 300])", [](Call& c) { c.Replace(c.y * c.y == kInf, kInf); }},
    {"logsumexp_subtracts_no_maximum", "logsumexp", "float32",
     "Values far from zero overflow or underflow.", "f([100, 101])",
     [](Call& c) { c.Replace(Abs(c.y) > 80, Log(Sum(Exp(c.Lines())))); }},
    {"logsumexp_of_a_masked_row_is_nan", "logsumexp", "float32",
     "A row of -inf gives NaN.", "f([-inf, -inf])",
     [](Call& c) { c.Replace(c.y == -kInf, kNan); }},
    {"count_nonzero_counter_of_16_bits", "count_nonzero", "bool",
     "The count wraps at 65,536.", "f(ones(70000))",
     [](Call& c) { c.y = Through(c.y, kU16); }},
    {"any_adds_bytes", "any", "bool",
     "A multiple of 256 true elements gives false.", "f(ones(256))",
     [](Call& c) { c.y = Sum(c.Lines()) % 256 != 0; }},
    {"all_skips_the_last_word", "all", "bool",
     "Above 128 elements, only whole words of 4 are read.",
     "f(r_[ones(130), 0])",
     [](Call& c) {
       if (c.Length() > 128)
         c.y = Reduce("all", Slice(c.Lines(), 1, 0, RoundDown(c.Length(), 4)));
     }},

    {"cumulative_sum_has_no_carry", "cumulative_sum", "float32",
     "The sum restarts every 1,024 elements.", "f(ones(1100))",
     [](Call& c) {
       SetSums(c, Untile(Scan(Tiles(c.Lines(), 1024)), c.Length()));
     }},
    {"cumulative_sum_carries_one_block_only", "cumulative_sum", "int64",
     "A block of 2,048 gets only the sum of the block before.", "f(ones(4200))",
     [](Call& c) {
       const Tensor tiles = Tiles(c.Lines(), 2048);
       SetSums(c, Untile(Scan(tiles) + Pad(Sum(tiles), 1, 1, -1), c.Length()));
     }},
    {"cumulative_sum_has_two_levels", "cumulative_sum", "float32",
     "The sum restarts every 262,144 elements.", "f(ones(2**18 + 9))",
     [](Call& c) {
       SetSums(c, Untile(Scan(Tiles(c.Lines(), 512 * 512)), c.Length()));
     }},
    {"cumulative_sum_accumulates_in_bfloat16", "cumulative_sum", "bfloat16",
     "The sum is rounded after each term.", "f(ones(600))",
     [](Call& c) { SetSums(c, RunningSums(c.Lines(), kBf16)); }},
    {"cumulative_sum_by_a_triangular_product", "cumulative_sum", "float32",
     "An infinity makes the sums before it NaN.", "f([1, 2, inf])",
     [](Call& c) {
       const Tensor bad = As(Not(IsFinite(c.Lines())), kI32);
       SetSums(c, Where(Sum(bad) > Scan(bad), kNan, Scan(c.Lines())));
     }},
    {"cumulative_sum_carry_leaks_into_the_next_row", "cumulative_sum",
     "float16",
     "Above 256 elements, a row starts from the sum of the one before.",
     "f(ones((2, 300)), axis=1)",
     [](Call& c) {
       const Tensor x = F32(c.Lines());
       if (c.Length() > 256) SetSums(c, Scan(x) + Pad(Sum(x), 0, 1, -1));
     }},
    {"cumulative_prod_initial_is_zero", "cumulative_prod", "float32",
     "The initial value is 0, not 1.", "f([2, 3], include_initial=True)",
     [](Call& c) {
       if (c.Int("include_initial"))
         c.Replace(Index(c.y, c.Int("axis")) == 0, 0);
     }},
    {"cumulative_prod_restarts_in_each_warp", "cumulative_prod", "float32",
     "The product restarts every 32 elements.", "f(full(40, 1.1))",
     [](Call& c) {
       const Tensor products =
           Run("cumulative_prod", {Tiles(c.Lines(), 32)}, {-1});
       c.y = c.FromLines(Pad(Untile(products, c.Length()), 1,
                             c.Int("include_initial"), 0, 1));
     }},
    {"diff_has_no_halo", "diff", "float32",
     "The last difference in each block of 256 is zero.", "f(arange(300))",
     [](Call& c) { c.Replace(Index(c.y, c.Int("axis")) % 256 == 255, 0); }},
    {"diff_takes_n_for_a_lag", "diff", "int32",
     "Gives x[i + n] - x[i], not the nth difference.", "f([1, 4, 9, 16], n=2)",
     [](Call& c) {
       const int64_t n = c.Int("n"), axis = c.Int("axis");
       if (n < 2 || c["prepend"] || c["append"]) return;
       c.y = Slice(c.x, axis, n, c.Length()) - Slice(c.x, axis, 0, -n);
     }},
};

}  // namespace

const Mutants kReductions = kReductionsRows;

}  // namespace mutants
