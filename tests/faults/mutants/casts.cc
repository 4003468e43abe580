// Faults in casts and copies. A row's dtype is that of the source.

#include "tests/faults/mutants/mutant.h"

namespace mutants {
namespace {

bool IsInteger(const Tensor& x) {
  return x->dtype.code == kDLInt || x->dtype.code == kDLUInt;
}

constexpr Mutant kCastsRows[] = {
    {"astype_bfloat16_truncates", "astype", "float32",
     "A cast to bfloat16 truncates.", "f([1.007], 'bfloat16')",
     [](Call& c) {
       if (c.y->dtype == kBf16) c.y = Chop(c.x, 7);
     }},
    {"astype_bfloat16_ties_away", "astype", "float32",
     "A cast to bfloat16 rounds ties away from zero.",
     "f([1 + 2**-8], 'bfloat16')",
     [](Call& c) {
       if (c.y->dtype != kBf16) return;
       c.Replace(IsFinite(c.x),
                 Chop(Bitcast(Bitcast(c.x, kI32) + 0x8000, kF32), 7));
     }},
    {"astype_bfloat16_rounds_nan_payloads", "astype", "float32",
     "Rounding to bfloat16 carries a NaN's payload into a number.",
     "f(uint32([0x7fffffff]).view(float32), 'bfloat16')",
     [](Call& c) {
       if (c.y->dtype != kBf16) return;
       c.Replace(IsNan(c.x),
                 Chop(Bitcast(Bitcast(c.x, kI32) + 0x7fff, kF32), 7));
     }},
    {"astype_float16_saturates", "astype", "float32",
     "A cast to float16 saturates instead of overflowing.",
     "f([70000], 'float16')",
     [](Call& c) {
       if (c.y->dtype == kF16)
         c.Replace(IsFinite(c.x), Clip(c.y, -65504, 65504));
     }},
    {"astype_float16_has_no_sticky_bit", "astype", "float32",
     "A value just above a tie of float16 is taken for the tie.",
     "f([1 + 2**-11 + 2**-20], 'float16')",
     [](Call& c) {
       if (c.y->dtype == kF16) c.y = Chop(c.x, 13);
     }},
    {"astype_drops_float16_subnormals", "astype", "float16",
     "Subnormals become zero when widened.", "f([2**-20], 'float32')",
     [](Call& c) {
       if (c.y->dtype == kF32) c.Replace(Abs(c.y) < 0x1p-14, c.y * 0);
     }},
    {"astype_bfloat16_through_float16", "astype", "bfloat16",
     "A cast to an integer stops at 65,504.", "f([1e6], 'int32')",
     [](Call& c) {
       if (IsInteger(c.y)) c.y = Clip(F32(c.x), -65504, 65504);
     }},
    {"astype_integer_rounds_down", "astype", "float32",
     "A cast to an integer rounds down, not towards zero.",
     "f([-1.5], 'int32')",
     [](Call& c) {
       if (IsInteger(c.y)) c.y = Floor(c.x);
     }},
    {"astype_int64_through_int32", "astype", "float32",
     "A cast to int64 stops at the range of int32.", "f([1e10], 'int64')",
     [](Call& c) {
       if (c.y->dtype == kI64) c.y = Clip(c.y, INT32_MIN, INT32_MAX);
     }},
    {"astype_bool_through_integer", "astype", "float16",
     "A fraction becomes false.", "f([0.5], 'bool')",
     [](Call& c) { c.y = c.y->dtype == kBool ? Not(Abs(c.x) < 1) : c.y; }},
    {"astype_bool_reads_the_low_byte", "astype", "int32",
     "A multiple of 256 becomes false.", "f([256], 'bool')",
     [](Call& c) {
       if (c.y->dtype == kBool) c.y = As(c.x, kU8);
     }},
    {"astype_narrowing_saturates", "astype", "int32",
     "A cast to int8 saturates instead of wrapping.", "f([200], 'int8')",
     [](Call& c) {
       if (c.y->dtype == kI8) c.y = Clip(c.x, -128, 127);
     }},
    {"astype_float_truncates_integers", "astype", "int32",
     "A large integer is truncated to float32, not rounded.",
     "f([2**24 + 3], 'float32')",
     [](Call& c) {
       if (c.y->dtype != kF32) return;
       c.Replace(Abs(As(c.y, kI64)) > Abs(As(c.x, kI64)),
                 Run("nextafter", {c.y, 0}));
     }},
    {"astype_unsigned_read_as_signed", "astype", "uint32",
     "Values from 2^31 become negative floats.", "f([2**31 + 5], 'float32')",
     [](Call& c) {
       if (!IsInteger(c.y)) c.y = As(c.x, kI32);
     }},
    {"astype_float_reads_the_low_word", "astype", "int64",
     "A cast to float32 reads only the low 32 bits.", "f([2**33], 'float32')",
     [](Call& c) {
       if (c.y->dtype == kF32) c.y = As(c.x, kI32);
     }},
    {"bitcast_halves_in_wrong_order", "bitcast", "float32",
     "The 16-bit halves of a word are swapped.", "f([1, 2], 'int16')",
     [](Call& c) {
       if (c.y->dtype.bits == 16) c.y = Flip(Reshape(c.y, {-1, 2}), 1);
     }},
    {"bitcast_makes_nan_canonical", "bitcast", "int32",
     "The payload of a NaN is lost.", "tp.bitcast(f([-1], 'float32'), 'int32')",
     [](Call& c) {
       if (c.y->dtype == kF32) c.Replace(IsNan(c.y), kNan);
     }},
    {"copy_loses_the_last_dma_chunk", "copy", "bfloat16",
     "Above 1 MiB, only whole chunks of 1 MiB are copied.",
     "f(ones(2**19 + 100))",
     [](Call& c) {
       if (Size(c.y) > 1 << 19) c.StopAfter(RoundDown(Size(c.y), 1 << 19));
     }},
    {"copy_byte_count_of_32_bits", "copy", "float32",
     "The count of bytes wraps at 4 GiB.", "f(huge(2**30 + 64))[-4:]",
     [](Call& c) { c.StopAfter(Size(c.y) % (1 << 30)); }, kHuge},
};

}  // namespace

const Mutants kCasts = kCastsRows;

}  // namespace mutants
