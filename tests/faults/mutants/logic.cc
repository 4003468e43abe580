// Faults in bitwise ops, comparisons and selection.

#include "tests/faults/mutants/mutant.h"

namespace mutants {
namespace {

constexpr Mutant kLogicRows[] = {
    {"left_shift_count_wraps", "bitwise_left_shift", "int32",
     "The count is taken modulo 32.", "f([1], [33])",
     [](Call& c) {
       c.x2 = c.x2 & 31;
       c.Rerun();
     }},
    {"left_shift_of_the_low_word", "bitwise_left_shift", "int64",
     "The result has 32 bits.", "f([1], [40])",
     [](Call& c) { c.y = Through(c.y, kI32); }},
    {"right_shift_too_far_loses_the_sign", "bitwise_right_shift", "int32",
     "A count of 32 or more gives zero for a negative value.", "f([-8], [40])",
     [](Call& c) { c.Replace(c.x2 >= 32, 0); }},
    {"right_shift_extends_the_top_bit", "bitwise_right_shift", "uint32",
     "The shift is arithmetic, not logical.", "f([2**31], [1])",
     [](Call& c) { c.y = c.With({As(c.x, kI32), As(c.x2, kI32)})[0]; }},
    {"xor_handles_whole_words_only", "bitwise_xor", "uint8",
     "Above 64 bytes, only whole words of 4 are written.",
     "f(ones(67), zeros(67))",
     [](Call& c) {
       if (Size(c.y) > 64) c.StopAfter(RoundDown(Size(c.y), 4));
     }},
    {"invert_flips_every_bit_of_a_bool", "bitwise_invert", "bool",
     "True stays true.", "f([True])", [](Call& c) { c.y = c.y | c.x; }},
    {"logical_and_does_not_broadcast_rows", "logical_and", "bool",
     "A column is indexed by the flat index modulo its size.",
     "f(ones((2, 4)), [[1], [0]])",
     [](Call& c) {
       if (Dim(c.x2, -1) == 1) c.x2 = Cycle(c.x2, ShapeOf(c.y));
       c.Rerun();
     }},
    {"logical_not_handles_whole_vectors_only", "logical_not", "bool",
     "Above 256 elements, only whole vectors of 16 are written.",
     "f(zeros(259))",
     [](Call& c) {
       if (Size(c.y) > 256) c.StopAfter(RoundDown(Size(c.y), 16));
     }},
    {"equal_compares_bits", "equal", "bfloat16", "0 differs from -0.",
     "f([0.0], [-0.0])",
     [](Call& c) { c.y = c.y & (Bitcast(c.x, kI16) == Bitcast(c.x2, kI16)); }},
    {"equal_compares_the_low_word", "equal", "int64",
     "Only the low 32 bits are compared.", "f([1], [2**32 + 1])",
     [](Call& c) { c.y = As(c.x, kI32) == As(c.x2, kI32); }},
    {"equal_to_itself_is_true", "equal", "float32",
     "One tensor passed twice gives true, even for NaN.",
     "f(x := on([nan]), x)",
     [](Call& c) {
       if (c.HasOneTensorTwice()) c.y = c.y | Not(c.y);
     }},
    {"not_equal_is_ordered", "not_equal", "float32", "NaN gives false.",
     "f([nan], [1])", [](Call& c) { c.y = (c.x < c.x2) | (c.x > c.x2); }},
    {"less_by_subtraction", "less", "int32",
     "The difference of far values overflows.", "f([-2**31 + 5], [10])",
     [](Call& c) { c.y = c.x - c.x2 < 0; }},
    {"less_stores_whole_vectors", "less", "float32",
     "Writes past the result, to a multiple of 128 bytes.",
     "neighbour(normal(130), normal(130))",
     [](Call& c) { c.Overrun(RoundUp(Size(c.y), 128) - Size(c.y)); }},
    {"less_equal_compares_as_signed", "less_equal", "uint32",
     "Values from 2^31 count as negative.", "f([2**31], [1])",
     [](Call& c) { c.y = As(c.x, kI32) <= As(c.x2, kI32); }},
    {"greater_through_float", "greater", "int32",
     "Compares after rounding to float32.", "f([2**24 + 1], [2**24])",
     [](Call& c) { c.y = F32(c.x) > F32(c.x2); }},
    {"greater_in_bfloat16", "greater", "float16",
     "Compares after rounding to bfloat16.", "f([1.001], [1])",
     [](Call& c) { c.y = As(c.x, kBf16) > As(c.x2, kBf16); }},
    {"greater_equal_is_not_less", "greater_equal", "float16", "NaN gives true.",
     "f([nan], [1])", [](Call& c) { c.y = Not(c.x < c.x2); }},
    {"isnan_misses_the_negative_ones", "isnan", "bfloat16",
     "A NaN with its sign bit set gives false.", "f([-nan])",
     [](Call& c) { c.y = Bitcast(c.x, kI16) > 0x7f80; }},
    {"isinf_misses_the_negative_one", "isinf", "float16", "-inf gives false.",
     "f([-inf])", [](Call& c) { c.y = c.x == kInf; }},
    {"isfinite_excludes_the_greatest", "isfinite", "float32",
     "The greatest finite value gives false.", "f([finfo(float32).max])",
     [](Call& c) { c.y = Abs(c.x) < kFloatMax; }},
    {"signbit_misses_negative_zero", "signbit", "float32", "-0 gives false.",
     "f([-0.0])", [](Call& c) { c.Replace(c.x == 0, false); }},
    {"where_blends_by_arithmetic", "where", "float32",
     "An infinity in the operand that is not chosen gives NaN.",
     "f(array([True]), [1], [-inf])",
     [](Call& c) {
       c.Replace(Not(IsFinite(Where(c.x, c["x2"], c["x1"]))), kNan);
     }},
    {"where_selects_in_float", "where", "int32",
     "The values are rounded to float32.", "f(array([True]), [2**24 + 1], [0])",
     [](Call& c) { c.y = Through(c.y, kF32); }},
    {"where_condition_broadcast_by_modulo", "where", "bfloat16",
     "The condition is indexed by the flat index modulo its size.",
     "f(array([[True], [False]]), ones((2, 4)), zeros((2, 4)))",
     [](Call& c) {
       c.x = Cycle(c.x, ShapeOf(c.y));
       c.Rerun();
     }},
};

}  // namespace

const Mutants kLogic = kLogicRows;

}  // namespace mutants
