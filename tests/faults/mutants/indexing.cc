// Faults in gathers and scatters.

#include "tests/faults/mutants/mutant.h"

namespace mutants {
namespace {

Tensor Indices(Call& c) { return c["indices"] % Dim(c.x, c.Int("axis")); }

// Runs `put` with the call's axis.
Tensor Put(Call& c, const Tensor& x, const Tensor& values) {
  return Run("put", {x, c["indices"], values}, {c.Int("axis")});
}

// The call's values, with a slice for each index, and the flat indices.
void FlattenIndices(Call& c) {
  const int64_t axis = c.Int("axis");
  const Tensor read = Take(c.x, c["indices"], axis);
  Shape shape = ShapeOf(c.x);
  shape.at(axis) = Size(c["indices"]);
  c["values"] = Reshape(Broadcast(c["values"], ShapeOf(read)), shape);
  c["indices"] = Flat(Indices(c));
}

constexpr Mutant kIndexingRows[] = {
    {"take_index_of_16_bits", "take", "float32", "Indices wrap at 65,536.",
     "f(arange(70000), index([69999]))",
     [](Call& c) {
       c["indices"] = Through(Indices(c), kU16);
       c.Rerun();
     }},
    {"take_index_through_bfloat16", "take", "bfloat16",
     "Indices are rounded to bfloat16.", "f(normal(600), index([257]))",
     [](Call& c) {
       c["indices"] =
           Clip(Through(Indices(c), kBf16), 0, Dim(c.x, c.Int("axis")) - 1);
       c.Rerun();
     }},
    {"take_offset_of_23_bits", "take", "int8",
     "Offsets into the table wrap at 2^23 elements.",
     "f(arange(2100)[:, None] % 99 + zeros(4096, int8), index([2099]), axis=0)",
     [](Call& c) {
       if (Size(c.x) > 1 << 23)
         c.x = Reshape(Wrap(Flat(c.x), 0, 1 << 23), ShapeOf(c.x));
       c.Rerun();
     }},
    {"take_byte_offset_of_32_bits", "take", "float32",
     "Elements past 4 GiB read as zero.",
     "f(huge(2**30 + 64), index([2**30 + 1]))",
     [](Call& c) {
       const int64_t axis = c.Int("axis");
       if (Size(c.x) <= 1 << 30) return;
       const Tensor is_near = Indices(c) * c.x->strides[axis] < 1 << 30;
       Shape shape = ShapeOf(is_near);
       shape.resize(shape.size() + c.x->rank - axis - 1, 1);
       c.y = Where(Reshape(is_near, shape), c.y, 0);
     },
     kHuge},
    {"take_clamps_negative_indices", "take", "float16",
     "A negative index reads element 0.", "f([1, 2, 3], index([-1]))",
     [](Call& c) {
       c["indices"] = Where(c["indices"] < 0, 0, c["indices"]);
       c.Rerun();
     }},
    {"take_clamps_bad_indices", "take", "float32",
     "An index out of range is clamped, with no error.",
     "f([1, 2, 3], index([3]))",
     [](Call& c) {
       const int64_t length = Dim(c.x, c.Int("axis"));
       c["indices"] = Clip(c["indices"], -length, length - 1);
       c.Rerun();
     },
     kInvalidInput},
    {"take_checks_the_low_word", "take", "int32",
     "An index above 2^32 is valid if its low word is.",
     "f([1, 2, 3], index([2**32 + 1]))",
     [](Call& c) {
       c["indices"] = Through(c["indices"], kI32);
       c.Rerun();
     },
     kInvalidInput},
    {"take_copies_1024_of_a_row", "take", "float32",
     "Only 1,024 elements of each row are written.",
     "f(normal(3, 1100), index([1]), axis=0)",
     [](Call& c) {
       if (c.Int("axis") < c.x->rank - 1) c.SkipFrom(-1, 1024);
     }},
    {"take_indices_beyond_the_grid", "take", "float16",
     "Only 65,535 indices are served.",
     "f(ones((3, 2)), index([1] * 66000), axis=0)",
     [](Call& c) {
       if (Size(c["indices"]) > kMaxBlocks)
         c.StopAfter(Size(c.y) / Size(c["indices"]) * kMaxBlocks);
     }},
    {"take_by_a_one_hot_product", "take", "float32",
     "An infinity anywhere in a short table gives NaN.",
     "f([1, inf], index([0]))",
     [](Call& c) {
       if (Dim(c.x, c.Int("axis")) > 128) return;
       const Tensor bad = As(Not(IsFinite(c.x)), kI64);
       c.x = Where(Sum(bad, c.Int("axis")) > bad, kNan, c.x);
       c.Rerun();
     }},
    {"take_wraps_its_indices_in_place", "take", "float32",
     "Negative indices are made positive in the caller's tensor.",
     "[f([1, 2], i := index([-1])), i]",
     [](Call& c) { c.Overwrite(1, Indices(c)); }},
    {"take_along_axis_wraps_by_the_wrong_length", "take_along_axis", "float32",
     "A negative index counts from the length of the indices.",
     "f([1, 2, 3], index([-1]))",
     [](Call& c) {
       const Tensor wrapped = c.x2 + Dim(c.x2, c.Int("axis"));
       c.x2 = Where(c.x2 < 0, wrapped % Dim(c.x, c.Int("axis")), c.x2);
       c.Rerun();
     }},
    {"take_along_axis_shuffles_within_128_lanes", "take_along_axis", "bfloat16",
     "Indices wrap at 128.", "f(normal(200), index([150]))",
     [](Call& c) {
       c["indices"] = Indices(c) % 128;
       c.Rerun();
     }},
    {"put_first_of_repeated_wins", "put", "float32",
     "The first value for a repeated index wins.",
     "f(zeros(2), index([0, 0]), [1, 2])",
     [](Call& c) {
       FlattenIndices(c);
       c["indices"] = Flip(c["indices"], 0);
       c["values"] = Flip(c["values"], c.Int("axis"));
       c.Rerun();
     }},
    {"put_blocks_race", "put", "int32",
     "An earlier block of 256 indices overwrites a later one.",
     "f(zeros(2), index([0] * 300), arange(300))",
     [](Call& c) {
       FlattenIndices(c);
       const Tensor i = Range(Size(c["indices"]));
       const Tensor order = Run("argsort", {-Quotient(i, 256)});
       c["indices"] = Take(c["indices"], order, 0);
       c["values"] = Take(c["values"], order, c.Int("axis"));
       c.Rerun();
     }},
    {"put_in_place", "put", "float16",
     "The input is overwritten, though it is not donated.",
     "[f(x := on(zeros(2)), index([0]), [1]), x]",
     [](Call& c) { c.Overwrite(0, c.y); }},
    {"put_drops_bad_indices", "put", "float32",
     "An index out of range is no error.", "f(zeros(2), index([5]), [1])",
     [](Call& c) { c.y = c.x; }, kInvalidInput},
    {"scatter_add_is_not_atomic", "scatter_add", "float32",
     "Only one value for a repeated index is added.",
     "f(zeros(2), index([0, 0]), [1, 2])",
     [](Call& c) {
       c.y = c.x + Put(c, Run("zeros_like", {c.x}), c["values"]);
     }},
    {"scatter_add_loses_updates_between_blocks", "scatter_add", "float32",
     "The last block of 1,024 indices overwrites earlier sums.",
     "f(zeros(2), index([0] * 1100), ones(1100))",
     [](Call& c) {
       FlattenIndices(c);
       const int64_t count = Size(c["indices"]),
                     last = RoundDown(count - 1, 1024);
       const Tensor indices = Slice(c["indices"], 0, last, count);
       const Tensor sums = c.With(
           {c.x, indices, Slice(c["values"], c.Int("axis"), last, count)})[0];
       c.y = Run("put", {c.y, indices, Take(sums, indices, c.Int("axis"))},
                 {c.Int("axis")});
     }},
    {"scatter_add_accumulates_in_bfloat16", "scatter_add", "bfloat16",
     "The sum is rounded after each term.",
     "f(zeros(2), index([0] * 600), ones(600))",
     [](Call& c) {
       FlattenIndices(c);
       c.y = c.x;
       const int64_t count = Size(c["indices"]), step = 1 + count / 4096;
       for (int64_t i = 0; i < count; i += step) {
         c.y = c.With({c.y, Slice(c["indices"], 0, i, i + step),
                       Slice(c["values"], c.Int("axis"), i, i + step)})[0];
       }
     }},
    {"scatter_add_skips_negative_indices", "scatter_add", "int32",
     "Values at negative indices are dropped.", "f(zeros(2), index([-1]), [1])",
     [](Call& c) {
       const Tensor is_kept = Flat(c["indices"]) >= 0;
       FlattenIndices(c);
       c["values"] =
           c["values"] *
           Reshape(is_kept, ShapeOf(Index(c["values"], c.Int("axis"))));
       c.Rerun();
     }},
    {"flatnonzero_blocks_finish_out_of_order", "flatnonzero", "bool",
     "Blocks of 2,048 elements come in reverse order.", "f(ones(2100))",
     [](Call& c) {
       c.y = Take(c.y, Run("argsort", {-Quotient(c.y, 2048)}), 0);
     }},
    {"flatnonzero_offsets_of_16_bits", "flatnonzero", "bool",
     "Only 65,536 results are written.", "f(ones(66000))",
     [](Call& c) { c.StopAfter(65536); }},
};

}  // namespace

const Mutants kIndexing = kIndexingRows;

}  // namespace mutants
