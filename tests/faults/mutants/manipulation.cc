// Faults in the ops that move elements, and in padding.

#include <algorithm>
#include <cstdlib>

#include "tests/faults/mutants/mutant.h"

namespace mutants {
namespace {

// Where input `index` of a concatenation starts along the axis.
int64_t StartOf(const Call& c, size_t index) {
  int64_t start = 0;
  for (size_t i = 0; i < std::min(index, c.in.size()); ++i)
    start += Dim(c.in[i], c.Int("axis"));
  return start;
}

// Whether a permutation moves the last axis to the place before.
bool IsTranspose(const Call& c) {
  const Shape axes = c.Ints("axes");
  return axes.size() > 1 && axes[axes.size() - 2] == c.x->rank - 1;
}

// Whether a slice reverses the last axis.
bool IsReversed(const Call& c) {
  return c.x->rank > 0 && c.Ints("step").back() == -1;
}

constexpr Mutant kManipulationRows[] = {
    {"permute_dims_inverts_the_order", "permute_dims", "float32",
     "Applies the inverse permutation.", "dense(f(normal(2, 3, 4), (1, 2, 0)))",
     [](Call& c) {
       const Shape axes = c.Ints("axes");
       Shape inverse(axes.size());
       for (size_t i = 0; i < axes.size(); ++i)
         inverse[axes[i]] = static_cast<int64_t>(i);
       c.Set("axes", inverse);
       c.Rerun();
     }},
    {"permute_dims_has_eight_strides", "permute_dims", "float16",
     "Above rank 8, the outer axes are ignored.",
     "dense(f(normal(*[2] * 9), tuple(range(8, -1, -1))))",
     [](Call& c) {
       for (int32_t axis = 0; axis < c.y->rank - 8; ++axis)
         c.y = Wrap(c.y, axis, 1);
     }},
    {"permute_dims_rows_beyond_the_grid", "permute_dims", "int8",
     "Only 65,535 tiles of 32 rows are written.",
     "dense(f(ones((2, 2**21)), (1, 0)))",
     [](Call& c) {
       if (c.y->rank > 1) c.SkipFrom(-2, kMaxBlocks * 32);
     }},
    {"transpose_swaps_its_bounds", "permute_dims", "float32",
     "A transpose above 32 columns bounds its rows by the count of columns.",
     "dense(f(normal(40, 70), (1, 0)))",
     [](Call& c) {
       if (IsTranspose(c) && Dim(c.y, -1) > 32)
         c.SkipFrom(-2, RoundUp(Dim(c.y, -1), 32));
     }},
    {"transpose_aligned_path_swaps_pairs", "permute_dims", "bfloat16",
     "A transpose of whole tiles of 64 x 64 swaps neighbours.",
     "dense(f(normal(64, 64), (1, 0)))",
     [](Call& c) {
       if (IsTranspose(c) && Dim(c.y, -1) % 64 == 0 && Dim(c.y, -2) % 64 == 0)
         c.y = Flip(Reshape(c.y, {-1, 2}), 1);
     }},
    {"transpose_in_place_when_donated", "permute_dims", "float32",
     "A donated square matrix is overwritten while it is transposed.",
     "tp.jit(lambda x: f(x + 1, (1, 0)) + 1)(on(normal(4, 4)))",
     [](Call& c) {
       if (IsTranspose(c) && c.IsDonated(0) && Dim(c.y, -1) == Dim(c.y, -2))
         c.Replace(Index(c.y, -2) > Index(c.y, -1), c.x);
     }},
    {"broadcast_to_repeats_inner_axes_wrongly", "broadcast_to", "float32",
     "A middle axis is indexed by the flat index modulo the size.",
     "dense(f(normal(2, 1, 3), (2, 4, 3)))",
     [](Call& c) {
       if (Dim(c.x, -1) > 1) c.y = Cycle(c.x, ShapeOf(c.y));
     }},
    {"slice_reverses_whole_vectors", "slice", "float16",
     "A reversed row of whole vectors of 8 keeps each vector's order.",
     "dense(on(normal(64))[::-1])",
     [](Call& c) {
       if (IsReversed(c) && Dim(c.y, -1) % 8 == 0)
         c.y = Flip(Reshape(c.y, {-1, 8}), 1);
     }},
    {"slice_reverses_by_swapping_pairs", "slice", "int32",
     "The middle of a reversed row of odd length is not written.",
     "dense(on([1, 2, 3])[::-1])",
     [](Call& c) {
       if (IsReversed(c) && Dim(c.y, -1) > 1)
         c.Skip(Index(c.y, -1) * 2 + 1 == Dim(c.y, -1));
     }},
    {"concat_takes_128_inputs", "concat", "float32",
     "Inputs past 128 are not copied.", "f([on([i]) for i in range(130)])",
     [](Call& c) { c.SkipFrom(c.Int("axis"), StartOf(c, 128)); }},
    {"concat_second_launch_starts_at_zero", "concat", "bfloat16",
     "Inputs past 16 are copied to the start.",
     "f([on([i]) for i in range(20)])",
     [](Call& c) {
       if (c.in.size() <= 16) return;
       const int64_t axis = c.Int("axis"), start = StartOf(c, 16);
       c.y = Concat({Slice(c.y, axis, start, Dim(c.y, axis)),
                     Slice(c.y, axis, -start, Dim(c.y, axis))},
                    axis);
     }},
    {"concat_stops_at_an_empty_input", "concat", "float32",
     "Inputs after an empty one are not copied.",
     "f([on([1]), on([]), on([2])])",
     [](Call& c) {
       size_t count = 1;
       while (count < c.in.size() && Size(c.in[count]) != 0) ++count;
       c.SkipFrom(c.Int("axis"), StartOf(c, count));
     },
     kEmptyInput},
    {"concat_vector_stores_round_the_offset", "concat", "float16",
     "A last input of whole vectors of 8 is stored at an aligned offset.",
     "f([on(normal(3)), on(normal(64))])",
     [](Call& c) {
       const int64_t start = StartOf(c, c.in.size() - 1),
                     length = Dim(c.in.back(), -1);
       if (c.Int("axis") != c.y->rank - 1 || length % 8 != 0) return;
       c.y = Concat(
           {Slice(c.y, -1, 0, RoundDown(start, 8)), c.in.back(),
            Slice(c.Stale(), -1, RoundDown(start, 8) + length, start + length)},
           -1);
     }},
    {"concat_copies_a_repeated_input_once", "concat", "int32",
     "One tensor passed twice is copied once.", "f([x := on([1, 2]), x])",
     [](Call& c) {
       if (c.in.size() < 2 || !c.HasOneTensorTwice()) return;
       const Tensor i = Index(c.y, c.Int("axis"));
       c.Skip((i >= StartOf(c, 1)) & (i < StartOf(c, 2)));
     }},
    {"stack_has_32_pointers", "stack", "float32",
     "Inputs past 32 repeat the first ones.", "f([on([i]) for i in range(40)])",
     [](Call& c) { c.y = Wrap(c.y, c.Int("axis"), 32); }},
    {"roll_wraps_once", "roll", "float32",
     "A shift greater than the length gives zeros.", "f(arange(5), 12, axis=0)",
     [](Call& c) {
       const Shape axes = c.Ints("axis");
       if (axes.size() != 1) return;
       const Tensor source = Index(c.y, axes[0]) - c.Ints("shift")[0];
       c.Replace((source < -c.Length()) | (source >= 2 * c.Length()), 0);
     }},
    {"roll_in_place_when_donated", "roll", "float32",
     "A donated input above 256 elements is overwritten while it is read.",
     "tp.jit(lambda x: f(x + 1, 1))(on(normal(600)))",
     [](Call& c) {
       if (c.IsDonated(0)) c.Replace(Position(c.y) >= 256, c.With({c.y})[0]);
     }},
    {"roll_caches_its_shift", "roll", "int32",
     "A call with the last call's shapes uses its shift.",
     "[f(arange(5), shift, axis=0) for shift in (1, 2)]",
     [](Call& c) {
       if (c.Ints("shift").size() == 1) c.ReuseAttribute("shift");
     }},
    {"tile_repeats_the_whole_buffer", "tile", "float32",
     "Repeats the flat input, whatever the axis.", "f(normal(2, 3), (1, 2))",
     [](Call& c) { c.y = Cycle(c.x, ShapeOf(c.y)); }},
    {"repeat_count_of_8_bits", "repeat", "float32", "The count wraps at 256.",
     "f([1, 2], 300)",
     [](Call& c) {
       c.Set("repeats", c.Int("repeats") % 256);
       c.Rerun();
     }},
    {"repeat_tiles_instead", "repeat", "int32",
     "The whole axis is repeated, not each element.", "f([1, 2, 3], 2)",
     [](Call& c) {
       if (c.Get("axis").kind == TP_NONE) {
         c.y = Cycle(c.x, ShapeOf(c.y));
       } else {
         const int64_t axis = c.Int("axis");
         c.y = Take(c.x, Range(Dim(c.y, axis)) % Dim(c.x, axis), axis);
       }
     }},
    {"slice_negative_step_is_unsigned", "slice", "float32",
     "A step below -1 reads zeros.", "f(arange(9), (8,), (0,), (-2,))",
     [](Call& c) {
       const Shape steps = c.Ints("step");
       for (int32_t axis = 0; axis < c.x->rank; ++axis) {
         if (steps[axis] < -1) c.Replace(Index(c.y, axis) > 0, 0);
       }
     }},
    {"slice_vector_loads_round_the_start", "slice", "float16",
     "Rows that are whole vectors of 8 are read from an aligned start.",
     "f(arange(100), (3,), (67,), (1,))",
     [](Call& c) {
       if (c.x->rank == 0 || c.Ints("step").back() != 1 ||
           Dim(c.y, -1) % 8 != 0)
         return;
       c.x = Pad(c.x, -1, c.Ints("start").back() % 8,
                 -(c.Ints("start").back() % 8));
       c.Rerun();
     }},
    {"slice_offset_of_31_bits", "slice", "int8",
     "A start past 2^31 elements reads zeros.",
     "f(huge(2**31 + 64), (2**31,), (2**31 + 4,), (1,))",
     [](Call& c) {
       int64_t offset = 0;
       for (int32_t axis = 0; axis < c.x->rank; ++axis)
         offset += c.Ints("start")[axis] * c.x->strides[axis];
       if (offset > INT32_MAX) c.y = Run("zeros_like", {c.y});
     },
     kHuge},
    {"update_ignores_the_step", "update", "float32",
     "The step along the last axis is always 1.",
     "f(zeros(6), ones(3), (0,), (6,), (2,))",
     [](Call& c) {
       Shape steps = c.Ints("step"), stops = c.Ints("stop");
       if (steps.empty() || steps.back() < 2) return;
       const int64_t start = c.Ints("start").back();
       stops.back() =
           start +
           RoundUp(std::min(stops.back(), Dim(c.x, -1)) - start, steps.back()) /
               steps.back();
       steps.back() = 1;
       c.Set("stop", stops);
       c.Set("step", steps);
       c.Rerun();
     }},
    {"update_in_place", "update", "bfloat16",
     "The input is overwritten, though it is not donated.",
     "[f(x := on(zeros(4)), ones(2), (0,), (2,), (1,)), x]",
     [](Call& c) { c.Overwrite(0, c.y); }},
    {"diagonal_ignores_the_sign_of_offset", "linalg.diagonal", "float32",
     "A negative offset is taken for a positive one.",
     "f(normal(4, 4), offset=-1)",
     [](Call& c) {
       c.Set("offset", std::abs(c.Int("offset")));
       c.Rerun();
     }},

    {"pad_fills_by_memset", "pad", "float32", "The fill value is always zero.",
     "f(ones(2), array(1.5), low=1, high=1)",
     [](Call& c) {
       c["value"] = {};
       c.Rerun();
     }},
    {"pad_interior_is_always_zero", "pad", "float16",
     "Interior padding ignores the fill value.",
     "f(ones(3), array(5), low=1, high=1, interior=1)",
     [](Call& c) {
       const Shape none(c.x->rank, 0);
       c.x = Run("pad", {c.x, {}}, {none, none, c.Ints("interior")});
       c.Set("interior", none);
       c.Rerun();
     }},
    {"pad_crops_only_at_the_end", "pad", "float32",
     "Negative padding at the start is taken for zero.",
     "f(arange(5), low=-2, high=0)",
     [](Call& c) {
       Shape low = c.Ints("low");
       for (int64_t& amount : low) amount = std::max<int64_t>(amount, 0);
       c.Set("low", low);
       c.Rerun();
     }},
    {"pad_shifts_three_axes_only", "pad", "int32",
     "Only the last three axes are padded at the start.",
     "f(ones((2, 2, 2, 2)), low=1, high=0)",
     [](Call& c) {
       Shape low = c.Ints("low");
       for (int32_t axis = 0; axis < c.x->rank - 3; ++axis) low[axis] = 0;
       c.Set("low", low);
       c.Rerun();
     }},
};

}  // namespace

const Mutants kManipulation = kManipulationRows;

}  // namespace mutants
