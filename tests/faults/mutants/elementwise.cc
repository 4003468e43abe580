// Faults in arithmetic, and in how elementwise kernels broadcast and launch.

#include "tests/faults/mutants/mutant.h"

namespace mutants {
namespace {

// x with index 0 on all but the last `rank` axes, as a kernel reads it that has
// room for only so many strides.
Tensor InnerAxes(Tensor x, int32_t rank) {
  const Shape shape = ShapeOf(x);
  for (int32_t axis = 0; axis < x->rank - rank; ++axis)
    x = Slice(x, axis, 0, 1);
  return Broadcast(x, shape);
}

constexpr Mutant kElementwiseRows[] = {
    {"add_vector_loop_has_no_tail", "add", "float32",
     "From 1,024 elements on, only whole vectors of 4 are written.",
     "f(normal(1027), normal(1027))",
     [](Call& c) {
       if (Size(c.y) >= 1024) c.StopAfter(RoundDown(Size(c.y), 4));
     }},
    {"add_grid_limit", "add", "float16",
     "Only 65,535 blocks of 256 elements are written.",
     "f(on(ones(2**12))[:, None], ones(2**12))[-1]",
     [](Call& c) { c.StopAfter(kMaxBlocks * 256); }},
    {"add_count_of_31_bits", "add", "int8",
     "Elements past 2^31 are not written.", "f(huge(2**31 + 64), [1])[-4:]",
     [](Call& c) { c.StopAfter(INT32_MAX); }, kHuge},
    {"add_truncates", "add", "bfloat16", "The sum is truncated, not rounded.",
     "f([1], [0.007])", [](Call& c) { c.y = Chop(F32(c.x) + F32(c.x2), 7); }},
    {"add_saturates", "add", "int8", "The sum saturates instead of wrapping.",
     "f([100], [100])",
     [](Call& c) { c.y = Clip(As(c.x, kI32) + As(c.x2, kI32), -128, 127); }},
    {"add_drops_the_carry_between_words", "add", "int64",
     "The carry from the low 32 bits is lost.", "f([2**32 - 1], [1])",
     [](Call& c) {
       const Tensor carry =
           Through(c.x, kU32) + Through(c.x2, kU32) > UINT32_MAX;
       c.Replace(carry & (c.x >= 0) & (c.x2 >= 0), c.y - (int64_t{1} << 32));
     }},
    {"add_broadcasts_by_modulo", "add", "float32",
     "A broadcast middle axis is indexed by the flat index modulo the size.",
     "f(normal(2, 3, 4), normal(2, 1, 4))",
     [](Call& c) {
       if (Dim(c.x2, -1) == Dim(c.y, -1)) c.x2 = Cycle(c.x2, ShapeOf(c.y));
       c.Rerun();
     }},
    {"add_stores_whole_blocks", "add", "float32",
     "Writes past the result, to the end of a block of 256.",
     "neighbour(normal(300), normal(300))",
     [](Call& c) {
       if (Size(c.y) > 256) c.Overrun(RoundUp(Size(c.y), 256) - Size(c.y));
     }},
    {"subtract_swaps_a_leading_scalar", "subtract", "float32",
     "A single element minus a tensor has the wrong sign.",
     "f(array(1), normal(4))",
     [](Call& c) {
       if (Size(c.x) == 1 && Size(c.x2) > 1) c.y = -c.y;
     }},
    {"subtract_of_itself_is_zero", "subtract", "float32",
     "One tensor passed twice gives zeros, even for infinities.",
     "f(x := on([inf]), x)",
     [](Call& c) {
       if (c.HasOneTensorTwice()) c.y = Run("zeros_like", {c.y});
     }},
    {"subtract_has_six_strides", "subtract", "int32",
     "A broadcast above rank 6 ignores the outer axes.",
     "f(arange(16).reshape(2, 1, 2, 1, 2, 1, 2), ones((2, 1, 2, 1, 2, 1)))",
     [](Call& c) {
       if (ShapeOf(c.x) != ShapeOf(c.x2)) c.y = InnerAxes(c.y, 6);
     }},
    {"multiply_flushes_subnormals", "multiply", "float32",
     "Subnormal inputs count as zero, which is not declared.",
     "f([1e-40], [1e30])",
     [](Call& c) {
       for (Tensor& x : c.in) x = Where(Abs(x) < kFloatMin, x * 0, x);
       c.Rerun();
     }},
    {"multiply_has_24_bits", "multiply", "int32",
     "Only the low 24 bits of the factors are used.", "f([2**24 + 1], [3])",
     [](Call& c) {
       for (Tensor& x : c.in) x = Quotient(x * 256, 256);
       c.Rerun();
     }},
    {"multiply_takes_equal_sizes_for_equal_shapes", "multiply", "bfloat16",
     "Inputs with equally many elements are not broadcast.",
     "f(normal(4, 1), normal(1, 4))",
     [](Call& c) {
       if (Size(c.x) == Size(c.x2))
         c.y = Cycle(Flat(c.x) * Flat(c.x2), ShapeOf(c.y));
     }},
    {"multiply_caches_a_scalar_by_address", "multiply", "float32",
     "A new scalar at the last one's address gets the old value.",
     "[f(ones(64), array(s)).tolist() for s in (2, 3)]",
     [](Call& c) {
       if (c.x2->rank == 0)
         c.y = c.x * c.Cached({c.Address(1), Size(c.x)}, c.x2);
     }},
    {"multiply_scales_its_input_in_place", "multiply", "float16",
     "A product with one element overwrites the other input.",
     "[f(x := on(ones(8)), array(2)), x]",
     [](Call& c) {
       if (Size(c.x2) == 1 && Size(c.x) > 1) c.Overwrite(0, c.y);
     }},
    {"divide_by_estimated_reciprocal", "divide", "float32",
     "Multiplies by a reciprocal of 14 bits.", "f([1], [3])",
     [](Call& c) {
       c.Replace((Abs(c.x2) > 1e-30) & (Abs(c.x2) < 1e30),
                 c.x * Chop(1 / c.x2, 14));
     }},
    {"divide_by_huge_gives_zero", "divide", "float32",
     "A divisor above 2^126 gives zero.", "f([2e38], [1e38])",
     [](Call& c) { c.Replace(Abs(c.x2) > 0x1p126, c.y * 0); }},
    {"divide_reciprocal_overflows", "divide", "float16",
     "The reciprocal of a tiny divisor overflows in float16.",
     "f([1e-4], [1e-5])",
     [](Call& c) { c.Replace(Not(IsFinite(1 / c.x2)), c.x * (1 / c.x2)); }},
    {"floor_divide_truncates", "floor_divide", "int32",
     "A negative quotient is rounded towards zero.", "f([-7], [2])",
     [](Call& c) { c.Replace((c.y < 0) & (c.x % c.x2 != 0), c.y + 1); }},
    {"floor_divide_by_zero_is_all_ones", "floor_divide", "int32",
     "Division by zero gives -1.", "f([7], [0])",
     [](Call& c) { c.Replace(c.x2 == 0, -1); }},
    {"floor_divide_through_float", "floor_divide", "int32",
     "The quotient is computed in float32.", "f([2**30 + 1], [3])",
     [](Call& c) { c.Replace(c.x2 != 0, Floor(F32(c.x) / F32(c.x2))); }},
    {"remainder_adjusts_zero_too", "remainder", "int32",
     "An exact division with unlike signs leaves the divisor.", "f([-6], [3])",
     [](Call& c) { c.Replace((c.y == 0) & ((c.x < 0) != (c.x2 < 0)), c.x2); }},
    {"remainder_by_a_rounded_quotient", "remainder", "float32",
     "Computes x - floor(x / y) * y, which fails for large quotients.",
     "f([1e9], [7.3])",
     [](Call& c) {
       const Tensor quotient = Floor(c.x / c.x2);
       c.Replace(IsFinite(quotient) & (Abs(quotient) > 1024),
                 c.x - quotient * c.x2);
     }},
    {"pow_of_negative_base_is_nan", "pow", "float32",
     "A negative base gives NaN, even for whole exponents.", "f([-2], [3])",
     [](Call& c) { c.Replace((c.x < 0) & (c.x2 != 0) & (c.x2 != 2), kNan); }},
    {"pow_zero_to_zero_is_nan", "pow", "bfloat16",
     "Zero to the power of zero is NaN.", "f([0], [0])",
     [](Call& c) { c.Replace((c.x == 0) & (c.x2 == 0), kNan); }},
    {"pow_through_float", "pow", "int32", "The power is rounded to float32.",
     "f([3], [17])", [](Call& c) { c.y = Through(c.y, kF32); }},
    {"maximum_drops_nan", "maximum", "float32",
     "Gives the other operand for a NaN.", "f([nan], [1])",
     [](Call& c) { c.Replace(IsNan(c.y), Where(IsNan(c.x), c.x2, c.x)); }},
    {"minimum_drops_a_second_nan", "minimum", "float16",
     "A NaN in the second operand is ignored.", "f([1], [nan])",
     [](Call& c) { c.Replace(IsNan(c.x2), c.x); }},
    {"minimum_compares_as_signed", "minimum", "uint8",
     "Values from 128 count as negative.", "f([200], [1])",
     [](Call& c) { c.y = Run("minimum", {As(c.x, kI8), As(c.x2, kI8)}); }},
    {"round_ties_away", "round", "float32",
     "Ties go away from zero, not to even.", "f([2.5])",
     [](Call& c) {
       c.Replace(Abs(c.x - c.y) == 0.5, c.x + Run("sign", {c.x}) * 0.5);
     }},
    {"round_by_magic_number", "round", "float32",
     "Adding and subtracting 1.5 * 2^23 spoils values above 2^22.",
     "f([2**23 + 1])",
     [](Call& c) {
       c.Replace(Abs(c.x) > 0x1p22, (c.x + 0x1.8p23) - 0x1.8p23);
     }},
    {"floor_through_int32", "floor", "float32",
     "The result stops at the range of int32.", "f([1e10])",
     [](Call& c) { c.Replace(IsFinite(c.x), Clip(c.y, -0x1p31, 0x1p31)); }},
    {"ceil_adds_almost_one", "ceil", "float32",
     "A tiny positive value gives zero.", "f([1e-10])",
     [](Call& c) {
       c.Replace((c.x > 0) & (c.x < 1), Floor(c.x + (1 - 0x1p-24)));
     }},
    {"sign_of_nan_is_zero", "sign", "bfloat16", "NaN gives zero.", "f([nan])",
     [](Call& c) { c.Replace(IsNan(c.x), 0); }},
    {"abs_of_the_low_word", "abs", "int64", "Only the low 32 bits are read.",
     "f([-2**40])", [](Call& c) { c.y = Abs(Through(c.x, kI32)); }},
    {"sqrt_by_rsqrt_fails_at_infinity", "sqrt", "float32",
     "Infinity gives NaN.", "f([inf])",
     [](Call& c) { c.Replace(c.x == kInf, kNan); }},
    {"reciprocal_lacks_a_newton_step", "reciprocal", "float32",
     "The result has 16 bits.", "f([3])", [](Call& c) { c.y = Chop(c.y, 16); }},
    {"square_saturates", "square", "float16",
     "The square saturates instead of overflowing.", "f([300])",
     [](Call& c) { c.Replace(IsFinite(c.x), Clip(c.y, 0, 65504)); }},
    {"copysign_misses_negative_zero", "copysign", "float32",
     "A sign is not taken from -0.", "f([1], [-0.0])",
     [](Call& c) { c.Replace(c.x2 == 0, Abs(c.x)); }},
    {"nextafter_steps_in_float32", "nextafter", "bfloat16",
     "The step is one of float32, and is rounded away.", "f([1], [2])",
     [](Call& c) { c.y = Run("nextafter", {F32(c.x), F32(c.x2)}); }},
    {"clip_turns_nan_into_min", "clip", "float32",
     "NaN becomes the lower bound.", "f([nan], [0], [1])",
     [](Call& c) {
       if (c["min"]) c.Replace(IsNan(c.x), c["min"]);
     }},
    {"clip_takes_max_for_a_scalar", "clip", "float32",
     "Only the first element of the upper bound is read.",
     "f([5, 5], [0, 0], [1, 2])",
     [](Call& c) {
       if (c["max"]) c["max"] = Broadcast(InnerAxes(c["max"], 0), ShapeOf(c.y));
       c.Rerun();
     }},
};

}  // namespace

const Mutants kElementwise = kElementwiseRows;

}  // namespace mutants
