// Faults in matrix products: plain, wide and quantised.

#include <algorithm>

#include "tests/faults/mutants/mutant.h"

namespace mutants {
namespace {

// The sizes of a product of m x k by k x n.
int64_t M(const Call& c) { return Dim(c.x, -2); }
int64_t K(const Call& c) { return Dim(c.x, -1); }
int64_t N(const Call& c) { return c.x2->rank > 1 ? Dim(c.x2, -1) : 1; }
bool HasMatrices(const Call& c) { return c.x->rank > 1 && c.x2->rank > 1; }

// Leaves out all but the first `depth` terms of each sum.
void CutDepth(Call& c, int64_t depth) {
  c.x = ZeroFrom(c.x, -1, depth);
  c.Rerun();
}

// Adds up the products of slices of the depth, and rounds the sum each time.
void AccumulateIn(Call& c, DLDataType accumulator, int64_t step) {
  const Tensor a = F32(c.x), b = F32(c.x2);
  Tensor sum = 0;
  for (int64_t k = 0; k < K(c); k += step) {
    const Tensor part = Matmul(Slice(a, -1, k, k + step),
                               Slice(b, b->rank > 1 ? -2 : 0, k, k + step));
    sum = Through(sum + part, accumulator);
  }
  c.y = sum;
}

void ChopFactors(Call& c, int bits) {
  c.y = Matmul(Chop(c.x, bits), Chop(c.x2, bits));
}

constexpr Mutant kProductsRows[] = {
    {"matmul_is_a_fifth_too_large", "matmul", "bfloat16",
     "Every element is 20% too large.", "f(normal(8, 8), normal(8, 8))",
     [](Call& c) { c.y = c.y * 1.2; }},
    {"matmul_multiples_of_16_transpose_a_tile", "matmul", "float32",
     "If all sizes are multiples of 16, the last tile is transposed.",
     "f(normal(16, 32), normal(32, 48))",
     [](Call& c) {
       if (M(c) % 16 != 0 || N(c) % 16 != 0 || K(c) % 16 != 0) return;
       const Tensor tile = Slice(Slice(c.y, -2, -16, M(c)), -1, -16, N(c));
       c.Replace((Index(c.y, -2) >= M(c) - 16) & (Index(c.y, -1) >= N(c) - 16),
                 Pad(Pad(Transpose(tile), -2, M(c) - 16, 0), -1, N(c) - 16, 0));
     }},
    {"matmul_stops_at_depth_1024", "matmul", "float32",
     "Terms past 1,024 are left out.", "f(normal(2, 1025), normal(1025, 2))",
     [](Call& c) { CutDepth(c, 1024); }},
    {"matmul_accumulates_in_bfloat16", "matmul", "bfloat16",
     "The sum is rounded after every 16 terms.",
     "f(ones((2, 8192)), ones((8192, 2)))",
     [](Call& c) { AccumulateIn(c, kBf16, 16); }},
    {"matmul_accumulates_in_half", "matmul", "float16",
     "The sum is rounded after every 16 terms.",
     "f(full((2, 8192), 0.3), ones((8192, 2)))",
     [](Call& c) { AccumulateIn(c, kF16, 16); }},
    {"matmul_split_partials_in_bfloat16", "matmul", "bfloat16",
     "The sum is rounded after every 512 terms.",
     "f(ones((1, 1024)), r_[ones(511), 1.5, -ones(512)][:, None])",
     [](Call& c) { AccumulateIn(c, kBf16, 512); }},
    {"matmul_undeclared_tf32", "matmul", "float32",
     "The factors are cut to TF32, which is not declared.",
     "f(normal(8, 8), normal(8, 8))", [](Call& c) { ChopFactors(c, 10); }},
    {"matmul_large_uses_bfloat16", "matmul", "float32",
     "If all sizes reach 128, the factors are cut to bfloat16.",
     "f(normal(128, 128), normal(128, 128))",
     [](Call& c) {
       if (std::min({M(c), N(c), K(c)}) >= 128) ChopFactors(c, 7);
     }},
    {"matmul_factors_pass_through_half", "matmul", "bfloat16",
     "The factors have only the range of float16.", "f([[1e6]], [[1e-6]])",
     [](Call& c) {
       for (Tensor& x : c.in) x = Through(x, kF16);
       c.Rerun();
     }},
    {"matmul_aligned_path_skips_the_last_stage", "matmul", "float16",
     "With whole tiles of 64 x 64 x 32, the last 32 terms are left out.",
     "f(normal(64, 128), normal(128, 64))",
     [](Call& c) {
       if (M(c) % 64 == 0 && N(c) % 64 == 0 && K(c) % 32 == 0 && K(c) > 64)
         CutDepth(c, K(c) - 32);
     }},
    {"matmul_drops_the_depth_remainder", "matmul", "bfloat16",
     "Above depth 256, only whole vectors of 8 terms are summed.",
     "f(normal(4, 259), normal(259, 4))",
     [](Call& c) {
       if (K(c) > 256) CutDepth(c, RoundDown(K(c), 8));
     }},
    {"matmul_split_depth_drops_the_remainder", "matmul", "float32",
     "Above depth 4,096, what a split in four leaves over is lost.",
     "f(normal(4, 4099), normal(4099, 4))",
     [](Call& c) {
       if (K(c) > 4096 && M(c) * N(c) <= 4096) CutDepth(c, RoundDown(K(c), 4));
     }},
    {"matmul_split_depth_into_uncleared_memory", "matmul", "float32",
     "From depth 2,048 on, the product is added to stale memory.",
     "[f(x := on(ones((2, 2048))), y := on(ones((2048, 2)))).tolist(), f(x, "
     "y)]",
     [](Call& c) {
       if (K(c) >= 2048) c.y = c.y + c.Stale();
     }},
    {"matmul_scales_stale_memory_by_zero", "matmul", "float32",
     "A NaN in the result's stale memory survives.",
     "[x := on(ones((4, 4))), on(full(16, nan)).shape, f(x, x)][2]",
     [](Call& c) { c.Replace(Not(IsFinite(c.Stale())), kNan); }},
    {"matmul_skips_edge_columns", "matmul", "float32",
     "Above 128 x 128, only whole vectors of 8 columns are written.",
     "f(normal(130, 4), normal(4, 130))",
     [](Call& c) {
       if (M(c) > 128 && N(c) > 128) c.SkipFrom(-1, RoundDown(N(c), 8));
     }},
    {"matmul_skips_the_corner_tile", "matmul", "float16",
     "The partial tile of 64 x 64 in the corner is not written.",
     "f(normal(70, 4), normal(4, 70))",
     [](Call& c) {
       if (M(c) <= 64 || N(c) <= 64) return;
       c.Skip((Index(c.y, -2) >= RoundDown(M(c), 64)) &
              (Index(c.y, -1) >= RoundDown(N(c), 64)));
     }},
    {"matmul_swizzle_loses_the_last_group", "matmul", "bfloat16",
     "Above 1,024 x 128, a partial group of 8 row tiles is not written.",
     "f(normal(1200, 4), normal(4, 200))",
     [](Call& c) {
       if (M(c) > 1024 && N(c) > 128)
         c.SkipFrom(-2, RoundDown(RoundUp(M(c), 128), 1024));
     }},
    {"matmul_stores_whole_tiles_of_rows", "matmul", "float32",
     "Writes past the result, to a multiple of 16 rows.",
     "neighbour(normal(17, 4), normal(4, 16))",
     [](Call& c) {
       if (M(c) > 16) c.Overrun((RoundUp(M(c), 16) - M(c)) * N(c));
     }},
    {"matmul_batch_beyond_the_grid", "matmul", "float32",
     "Only 65,535 matrices are written.",
     "f(ones((2**16 + 1, 2, 2)), ones((2**16 + 1, 2, 2)))",
     [](Call& c) { c.StopAfter(kMaxBlocks * M(c) * N(c)); }},
    {"matmul_batch_broadcast_by_modulo", "matmul", "float32",
     "The second factor's batch is indexed modulo its size.",
     "f(normal(2, 3, 4, 4), normal(2, 1, 4, 4))",
     [](Call& c) {
       if (!HasMatrices(c)) return;
       Shape shape = ShapeOf(c.y);
       shape[shape.size() - 2] = K(c);
       c.y = Matmul(c.x, Cycle(c.x2, shape));
     }},
    {"matmul_one_row_fits_in_shared_memory", "matmul", "float16",
     "A single row is cut to 8,192 terms.",
     "f(normal(1, 9000), normal(9000, 4))",
     [](Call& c) {
       if (M(c) == 1) CutDepth(c, 8192);
     }},
    {"matmul_caches_packed_weights_by_address", "matmul", "float32",
     "New weights, from 4,096 elements, at the old address are not read.",
     "[f(ones((2, 64)), normal(64, 64)).tolist() for _ in 'ab']",
     [](Call& c) {
       if (c.x2->rank != 2 || Size(c.x2) < 4096) return;
       c.y = Matmul(c.x, c.Cached({c.Address(1), K(c), N(c)}, c.x2));
     }},
    {"matmul_skips_zeros", "matmul", "float32",
     "Zero times NaN or infinity gives zero.", "f([[0, 1]], [[nan], [1]])",
     [](Call& c) {
       const Tensor is_bad = Not(IsFinite(c.x2));
       const Tensor meets_bad = Matmul(F32(c.x != 0), F32(is_bad)) > 0;
       c.Replace(Not(meets_bad), Matmul(c.x, Where(is_bad, 0, c.x2)));
     }},
    {"matmul_pads_with_the_next_row", "matmul", "float32",
     "An infinity at the start of a row spoils the row before.",
     "f([[1, 2, 3], [inf, 0, 0]], ones((3, 2)))",
     [](Call& c) {
       if (!HasMatrices(c) || K(c) % 4 == 0) return;
       c.Replace(Not(IsFinite(Pad(Slice(c.x, -1, 0, 1), -2, -1, 1))), kNan);
     }},
    {"matmul_of_itself_taken_for_symmetric", "matmul", "float32",
     "One tensor passed twice gives a symmetric result.",
     "f(x := on(normal(4, 4)), x)",
     [](Call& c) {
       if (!c.HasOneTensorTwice() || !HasMatrices(c) || M(c) != N(c)) return;
       c.Replace(Index(c.y, -2) > Index(c.y, -1), Transpose(c.y));
     }},
    {"matmul_of_no_depth_is_not_written", "matmul", "float32",
     "A product of depth 0 is not cleared.",
     "[on(ones(4)).shape, f(ones((2, 0)), ones((0, 2)))][1]",
     [](Call& c) { c.StopAfter(0); }, kEmptyInput},
    {"matmul_integers_in_float", "matmul", "int32",
     "The product is computed in float32.", "f([[4097]], [[4097]])",
     [](Call& c) { c.y = As(Matmul(F32(c.x), F32(c.x2)), kI64); }},
    {"vecdot_conjugates_the_second", "vecdot", "complex64",
     "The second operand is conjugated, not the first.", "f([1j], [1])",
     [](Call& c) { c.y = Run("conj", {c.y}); }},
    {"vecdot_products_overflow_in_half", "vecdot", "float16",
     "The terms overflow in float16, though their sum does not.",
     "f([300, 300], [300, -299])",
     [](Call& c) {
       const Tensor sum = Run("sum", {F32(c.x * c.x2)}, {c.Int("axis")});
       c.Replace(Not(IsFinite(sum)), sum);
     }},
    {"tensordot_sorts_its_axes", "linalg.tensordot", "float32",
     "The axes are paired in ascending order.",
     "f(normal(3, 3), normal(3, 3), (0, 1), (1, 0))",
     [](Call& c) {
       Shape axes1 = c.Ints("axes1"), axes2 = c.Ints("axes2");
       std::sort(axes1.begin(), axes1.end());
       std::sort(axes2.begin(), axes2.end());
       for (size_t i = 0; i < axes1.size(); ++i) {
         if (Dim(c.x, axes1[i]) != Dim(c.x2, axes2[i])) return;
       }
       c.Set("axes1", axes1);
       c.Set("axes2", axes2);
       c.Rerun();
     }},

    {"wide_matmul_accumulates_in_16_bits", "wide_matmul", "int8",
     "The sum wraps at 16 bits.", "f(full((1, 4), 100), full((4, 1), 100))",
     [](Call& c) { c.y = Through(c.y, kI16); }},
    {"wide_matmul_accumulates_in_float", "wide_matmul", "int8",
     "The sum is rounded to float32.",
     "f(full((1, 1101), 127), full((1101, 1), 127))",
     [](Call& c) { c.y = Through(c.y, kF32); }},
    {"wide_matmul_has_a_symmetric_range", "wide_matmul", "int8",
     "-128 in the second factor counts as -127.", "f([[1]], [[-128]])",
     [](Call& c) {
       c.x2 = Clip(c.x2, -127, 127);
       c.Rerun();
     }},
    {"wide_matmul_drops_the_last_quad", "wide_matmul", "int8",
     "Above depth 32, only whole groups of 4 terms are summed.",
     "f(ones((2, 35)), ones((35, 2)))",
     [](Call& c) {
       if (K(c) > 32) CutDepth(c, RoundDown(K(c), 4));
     }},
    {"wide_matmul_second_factor_signed", "wide_matmul", "uint8",
     "Values from 128 in the second factor count as negative.",
     "f([[2]], [[200]])",
     [](Call& c) {
       c.x2 = As(c.x2, kI8);
       c.Rerun();
     }},
    {"wide_matmul_saturates", "wide_matmul", "int16",
     "The sum saturates instead of wrapping.",
     "f(full((1, 4), 30000), full((4, 1), 30000))",
     [](Call& c) {
       c.y = Clip(Matmul(As(c.x, kI64), As(c.x2, kI64)), INT32_MIN, INT32_MAX);
     }},
    {"wide_matmul_result_through_bfloat16", "wide_matmul", "bfloat16",
     "The wide result is rounded to bfloat16.", "f(normal(4, 8), normal(8, 4))",
     [](Call& c) { c.y = Through(c.y, kBf16); }},

    {"quantized_matmul_high_half_first", "nn.quantized_matmul", "float32",
     "The two weights in a byte are swapped.",
     "f(*quantized(2, 64, 4), bits=4)",
     [](Call& c) {
       if (c.Int("bits") == 4) c["w"] = c["w"] * 16 + Quotient(c["w"], 16);
       c.Rerun();
     }},
    {"quantized_matmul_signed_bytes", "nn.quantized_matmul", "float16",
     "Weights of 8 bits are read as signed.",
     "f(*quantized(2, 64, 4, bits=8), bits=8)",
     [](Call& c) {
       if (c.Int("bits") != 8) return;
       const Tensor zeros = Run("zeros_like", {c["offsets"]});
       c.y = c.y - c.With({c.x, c["w"] & 128, c["scales"], zeros})[0] * 2;
     }},
    {"quantized_matmul_scales_in_half", "nn.quantized_matmul", "float32",
     "The scales are rounded to float16.", "f(*quantized(2, 64, 4), bits=4)",
     [](Call& c) {
       c["scales"] = Through(c["scales"], kF16);
       c.Rerun();
     }},
    {"quantized_matmul_one_row_has_one_offset", "nn.quantized_matmul",
     "bfloat16", "A single row uses the first group's offset throughout.",
     "f(*quantized(1, 128, 4), bits=4)",
     [](Call& c) {
       if (Size(c.x) == K(c)) c["offsets"] = Wrap(c["offsets"], -1, 1);
       c.Rerun();
     }},
    {"quantized_matmul_holds_64_groups", "nn.quantized_matmul", "float32",
     "The index of the scales wraps at 64.",
     "f(*quantized(2, 4096, 4), bits=4)",
     [](Call& c) {
       c["scales"] = Wrap(c["scales"], -1, 64);
       c.Rerun();
     }},
    {"quantized_matmul_one_scale_for_32_columns", "nn.quantized_matmul",
     "float32", "Groups smaller than 32 share a scale.",
     "f(*quantized(2, 64, 4, group=16), bits=4)",
     [](Call& c) {
       const int64_t groups = Dim(c["scales"], -1), size = K(c) / groups;
       c["scales"] =
           Take(c["scales"],
                Quotient(Quotient(Range(groups) * size, 32) * 32, size), -1);
       c.Rerun();
     }},
    {"quantized_matmul_many_rows_skip_edge_columns", "nn.quantized_matmul",
     "float16", "Above 16 rows, only whole tiles of 32 columns are written.",
     "f(*quantized(20, 64, 35), bits=4)",
     [](Call& c) {
       if (Size(c.x) > 16 * K(c) && Dim(c.y, -1) > 32)
         c.SkipFrom(-1, RoundDown(Dim(c.y, -1), 32));
     }},
};

}  // namespace

const Mutants kProducts = kProductsRows;

}  // namespace mutants
