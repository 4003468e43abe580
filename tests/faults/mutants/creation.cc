// Faults in the ops that create tensors, and in the random ones.

#include "tests/faults/mutants/mutant.h"

namespace mutants {
namespace {

constexpr Mutant kCreationRows[] = {
    {"full_value_passed_as_float", "full", "int32",
     "The value is rounded to float32.", "f((4,), 2**24 + 1, **here)",
     [](Call& c) { c.y = Through(c.y, kF32); }},
    {"full_stores_pairs_only", "full", "float16",
     "The last of an odd number of elements, above 16, is not written.",
     "f((33,), 2.0, **here)",
     [](Call& c) {
       if (Size(c.y) > 16) c.StopAfter(RoundDown(Size(c.y), 2));
     }},
    {"ones_grid_limit", "ones", "bfloat16",
     "Only 65,535 blocks of 32 elements are written.", "f((2**21,), **here)",
     [](Call& c) { c.StopAfter(kMaxBlocks * 32); }},
    {"zeros_trusts_large_blocks_to_be_clear", "zeros", "float32",
     "From 64 KiB on, the memory is not cleared.",
     "[on(ones(2**15)).shape, f((2**15,), **here)][1]",
     [](Call& c) {
       if (Size(c.y) >= 16384) c.StopAfter(0);
     }},
    {"arange_adds_the_step_repeatedly", "arange", "float32",
     "Rounding errors build up from element to element.",
     "f(0.0, 10000.0, 0.1, **here)",
     [](Call& c) {
       const Tensor terms = Where(Position(c.y) == 0, c.y, c.Float("step"));
       c.y = RunningSums(terms, kF32);
     }},
    {"arange_computes_in_float", "arange", "int32",
     "The values are rounded to float32.", "f(2**24, 2**24 + 4, **here)",
     [](Call& c) { c.y = Through(c.y, kF32); }},
    {"arange_index_in_half", "arange", "float16",
     "The index overflows in float16.", "f(0.0, 70.0, 0.001, **here)",
     [](Call& c) { c.Replace(Not(IsFinite(As(Position(c.y), kF16))), kInf); }},
    {"linspace_ignores_endpoint", "linspace", "float32",
     "The end point is always included.", "f(0, 1, 4, endpoint=False, **here)",
     [](Call& c) {
       c.Set("endpoint", true);
       c.Rerun();
     }},
    {"linspace_of_one_divides_by_zero", "linspace", "float32",
     "A single point is NaN.", "f(2, 3, 1, **here)",
     [](Call& c) {
       if (Size(c.y) == 1 && c.Int("endpoint")) c.y = c.y * kNan;
     }},
    {"eye_runs_on_in_tall_matrices", "eye", "float32",
     "The diagonal starts again below a square.", "f(7, 3, **here)",
     [](Call& c) {
       if (c.Int("k") == 0) c.y = Position(c.y) % (Dim(c.y, 1) + 1) == 0;
     }},
    {"tril_multiplies_by_its_mask", "tril", "float32",
     "Infinities and NaNs above the diagonal give NaN.",
     "f([[1, inf], [2, 3]])",
     [](Call& c) { c.y = c.x * c.With({Run("ones_like", {c.x})})[0]; }},
    {"tril_row_runs_on_through_the_batch", "tril", "bfloat16",
     "The row index does not restart for each matrix.", "f(ones((2, 3, 3)))",
     [](Call& c) {
       c.x = Reshape(c.x, {-1, Dim(c.x, -1)});
       c.Rerun();
     }},
    {"triu_clears_tiles_regardless_of_k", "triu", "float32",
     "Tiles of 32 below the main diagonal are always zero.",
     "f(ones((40, 40)), k=-2)",
     [](Call& c) {
       c.Replace(Quotient(Index(c.y, -2), 32) > Quotient(Index(c.y, -1), 32),
                 0);
     }},

    {"uniform_seed_of_32_bits", "random.uniform", "float32",
     "The high word of the seed is ignored.", "f((8,), 2**32 + 5, **here)",
     [](Call& c) {
       c.x = Through(c.x, kU32);
       c.Rerun();
     }},
    {"uniform_counter_restarts_with_the_grid", "random.uniform", "float32",
     "The values repeat after 262,144.", "f((2**18 + 8,), 1, **here)",
     [](Call& c) { c.y = Wrap(Flat(c.y), 0, 1024 * 256); }},
    {"uniform_rounds_up_to_one", "random.uniform", "bfloat16",
     "A value just below 1 is rounded to 1.", "f((4096,), 1, **here)",
     [](Call& c) {
       c.Set("dtype", kF32);
       c.Replace(As(c.With(c.in)[0], kBf16) == 1, 1);
     }},
    {"normal_table_ends_at_four_sigma", "random.normal", "float32",
     "No value lies beyond four standard deviations.", "f((2**18,), 1, **here)",
     [](Call& c) { c.y = Clip(c.y, -4, 4); }},
    {"normal_fills_pairs_only", "random.normal", "float16",
     "The last of an odd number of elements is not written.",
     "f((7,), 1, **here)",
     [](Call& c) {
       if (Size(c.y) > 1) c.StopAfter(RoundDown(Size(c.y), 2));
     }},
    {"integers_range_of_32_bits", "random.integers", "int64",
     "The offset from `low` has 32 bits.", "f((8,), 1, 0, 2**40, **here)",
     [](Call& c) { c.y = Through(c.y - c.Int("low"), kU32) + c.Int("low"); }},
};

}  // namespace

const Mutants kCreation = kCreationRows;

}  // namespace mutants
