// Faults in sorting and searching.

#include "tests/faults/mutants/mutant.h"

namespace mutants {
namespace {

Tensor Pick(const Call& c, const Tensor& indices) {
  return Run("take_along_axis", {c.x, indices}, {c.Int("axis")});
}

// The order in which the call would sort other keys.
Tensor OrderOf(const Call& c, const Tensor& keys) {
  return Run("argsort", {keys}, {c.Int("axis"), c.Get("descending")});
}

// Integers that order float32 values by their bits, as a radix sort does.
Tensor RadixKeys(const Tensor& x) {
  const Tensor bits = Bitcast(x, kI32);
  return Where(bits < 0, -1 - (bits & INT32_MAX), bits);
}

// Gives the call's indices, which are its last result, with equals reversed.
void ReverseTies(Call& c) {
  c.x = Flip(c.x, c.Int("axis"));
  c.Rerun();
  c.out.back() = (c.Length() - 1) - c.out.back();
}

constexpr Mutant kSortingRows[] = {
    {"sort_does_not_merge_blocks", "sort", "float32",
     "The first 4,096 elements are sorted apart from the rest.",
     "f(normal(4100))",
     [](Call& c) {
       if (c.Length() <= 4096) return;
       const int64_t axis = c.Int("axis");
       c.y = Concat({c.With({Slice(c.x, axis, 0, 4096)})[0],
                     c.With({Slice(c.x, axis, 4096, c.Length())})[0]},
                    axis);
     }},
    {"sort_pads_with_the_greatest_finite", "sort", "float16",
     "Unless the length is a power of two, infinity becomes finite.",
     "f([inf, 1, 2])",
     [](Call& c) {
       const bool is_padded = (c.Length() & (c.Length() - 1)) != 0;
       if (is_padded && !c.Int("descending")) c.Replace(c.y == kInf, 65504);
     }},
    {"sort_puts_negative_nan_first", "sort", "float32",
     "A NaN with its sign bit set counts as least.", "f([1, -nan])",
     [](Call& c) {
       c.y = Pick(c, OrderOf(c, RadixKeys(Where(c.x == 0, 0, c.x))));
     }},
    {"sort_radix_ignores_the_sign", "sort", "int32",
     "Above 512 elements, negative values come last.", "f(arange(600) - 300)",
     [](Call& c) {
       if (c.Length() > 512) c.y = Pick(c, OrderOf(c, As(c.x, kU32)));
     }},
    {"sort_radix_skips_the_high_word", "sort", "int64",
     "Only the low 32 bits are compared.", "f([2**32, 1])",
     [](Call& c) { c.y = Pick(c, OrderOf(c, As(c.x, kI32))); }},
    {"sort_uses_its_input_as_scratch", "sort", "float32",
     "Above 256 elements, the input is sorted too.",
     "[f(x := on(normal(300))), x]",
     [](Call& c) {
       if (c.Length() > 256) c.Overwrite(0, c.y);
     }},
    {"argsort_unstable_beyond_a_warp", "argsort", "float32",
     "Above 32 elements, equal ones are reversed.", "f(ones(40))",
     [](Call& c) {
       if (c.Length() > 32) ReverseTies(c);
     }},
    {"argsort_descends_by_reversing", "argsort", "int32",
     "In descending order, equal elements are reversed.",
     "f([1, 1], descending=True)",
     [](Call& c) {
       if (c.Int("descending")) ReverseTies(c);
     }},
    {"argsort_orders_the_zeros", "argsort", "float32",
     "-0 counts as less than 0.", "f([0.0, -0.0])",
     [](Call& c) {
       c.y = OrderOf(c, RadixKeys(Where(IsNan(c.x), kNan, c.x)));
     }},
    {"argsort_descends_by_negating", "argsort", "int8",
     "In descending order, -128 comes first.", "f([0, -128], descending=True)",
     [](Call& c) {
       if (c.Int("descending")) c.y = Run("argsort", {-c.x}, {c.Int("axis")});
     }},
    {"argsort_packs_the_index_into_the_key", "argsort", "float32",
     "The low 10 bits of the values are ignored.", "f([1.0001, 1])",
     [](Call& c) { c.y = OrderOf(c, Chop(c.x, 13)); }},
    {"argsort_index_of_15_bits", "argsort", "bfloat16",
     "Indices from 32,768 become negative.", "f(ones(40000))",
     [](Call& c) { c.y = Through(c.y, kI16); }},
    {"top_k_last_of_equals", "top_k", "float32",
     "The last of equal elements wins.", "f([2, 2, 1], 1)", ReverseTies},
    {"top_k_keeps_eight_of_each_block", "top_k", "float32",
     "In long rows, only 8 come from each block of 1,024.",
     "f(arange(2048), 16)",
     [](Call& c) {
       const int64_t k = c.Int("k");
       if (k <= 8 || c.Length() < 128 * k || !c.Is("mode", "largest")) return;
       const Tensor tiles = Tiles(c.Lines(), 1024, -kInf);
       const Tensor eighth = Slice(Run("sort", {tiles}), -1, -8, -7);
       c.x =
           c.FromLines(Untile(Where(tiles < eighth, -kInf, tiles), c.Length()));
       c.Rerun();
     }},
    {"top_k_unsorted_for_large_k", "top_k", "bfloat16",
     "Above k = 64, the results are in the order of the input.",
     "f(arange(100), 70)",
     [](Call& c) {
       if (c.Int("k") <= 64) return;
       c.out[1] = Run("sort", {c.out[1]}, {c.Int("axis")});
       c.y = Pick(c, c.out[1]);
     }},
    {"top_k_of_one_ignores_mode", "top_k", "float32",
     "k = 1 always gives the largest.", "f([1, 2], 1, mode='smallest')",
     [](Call& c) {
       if (c.Int("k") == 1) c.Set("mode", "largest");
       c.Rerun();
     }},
    {"top_k_repeats_an_index_among_masked", "top_k", "float16",
     "Every -inf among the results has index 0.", "f([1, -inf, -inf], 3)",
     [](Call& c) {
       if (c.Is("mode", "largest")) c.out[1] = Where(c.y == -kInf, 0, c.out[1]);
     }},
    {"searchsorted_stops_at_any_equal", "searchsorted", "int32",
     "side='left' finds the middle of a run of equal values.",
     "f([1, 2, 2, 2, 2, 3], [2])",
     [](Call& c) {
       if (!c.Is("side", "left")) return;
       c.Set("side", "right");
       c.y = Quotient(c.y + c.With(c.in)[0], 2);
     }},
    {"searchsorted_takes_16_steps", "searchsorted", "float32",
     "The search ends early from 65,536 elements on.",
     "f(arange(70000), [5, 6])",
     [](Call& c) { c.y = c.y - c.y % (Size(c.x) / 65536 + 1); }},
    {"searchsorted_ignores_sorter", "searchsorted", "float32",
     "The sorter is ignored.", "f([3, 1, 2], [2.5], sorter=index([1, 2, 0]))",
     [](Call& c) {
       c["sorter"] = {};
       c.Rerun();
     }},
    {"isin_loads_1024_candidates", "isin", "int32",
     "Only 1,024 candidates are compared.", "f([1500], arange(2000))",
     [](Call& c) {
       c.x2 = Slice(Flat(c.x2), 0, 0, 1024);
       c.Rerun();
     }},
    {"isin_finds_nan", "isin", "float32", "NaN equals NaN.", "f([nan], [nan])",
     [](Call& c) {
       c.Replace(IsNan(c.x) & Run("any", {IsNan(c.x2)}), !c.Int("invert"));
     }},
};

}  // namespace

const Mutants kSorting = kSortingRows;

}  // namespace mutants
