// Faults in factorisations and Fourier transforms.

#include "tests/faults/mutants/mutant.h"

namespace mutants {
namespace {

Tensor RowOf(const Tensor& x, int64_t i) { return Slice(x, -2, i, i + 1); }

// Gauss-Jordan elimination that never exchanges rows.
Tensor SolveWithoutPivoting(Tensor a, Tensor b) {
  for (int64_t i = 0; i < Dim(a, -1); ++i) {
    const Tensor column = Slice(a, -1, i, i + 1), pivot = RowOf(column, i);
    const Tensor is_pivot_row = Index(a, -2) == i;
    b = Where(is_pivot_row, b / pivot, b - column * (RowOf(b, i) / pivot));
    a = Where(is_pivot_row, a / pivot, a - column * (RowOf(a, i) / pivot));
  }
  return b;
}

// exp(i * angle).
Tensor Phase(const Tensor& angle) {
  return Run("complex", {Run("cos", {angle}), Run("sin", {angle})});
}

Tensor Frequency(const Call& c) { return Index(c.y, c.Int("axis")); }

constexpr Mutant kLinalgRows[] = {
    {"cholesky_reads_the_upper_triangle", "linalg.cholesky", "float32",
     "Reads the upper triangle, not the lower.", "f([[4, 0], [2, 5]])",
     [](Call& c) {
       c.x = Transpose(c.x);
       c.Rerun();
     }},
    {"cholesky_leaves_the_upper_tiles", "linalg.cholesky", "float32",
     "Tiles of 32 above the diagonal keep the input.", "f(definite(40))",
     [](Call& c) {
       c.Replace(Quotient(Index(c.y, -1), 32) > Quotient(Index(c.y, -2), 32),
                 c.x);
     }},
    {"cholesky_accepts_indefinite_matrices", "linalg.cholesky", "float32",
     "A matrix that is not positive definite is no error.",
     "f([[1, 2], [2, 1]])", [](Call& c) { c.y = Run("tril", {c.x}); },
     kInvalidInput},
    {"solve_does_not_pivot", "linalg.solve", "float32",
     "Rows are never exchanged, even for a tiny pivot.",
     "f([[1e-8, 1], [1, 1]], [[1], [2]])",
     [](Call& c) {
       c.y = SolveWithoutPivoting(
           c.x, c.x2->rank == 1 ? Reshape(c.x2, {-1, 1}) : c.x2);
     }},
    {"solve_takes_32_right_hand_sides", "linalg.solve", "float32",
     "Columns past 32 are not solved.", "f(definite(3), normal(3, 40))",
     [](Call& c) {
       if (c.x2->rank > 1) c.Replace(Index(c.y, -1) >= 32, c.x2);
     }},
    {"solve_factorises_in_place", "linalg.solve", "float32",
     "The matrix is overwritten, though it is not donated.",
     "[f(a := on(definite(3)), normal(3, 1)), a]",
     [](Call& c) { c.Overwrite(0, Run("triu", {c.x})); }},
    {"inv_closed_form_is_transposed", "linalg.inv", "float32",
     "The inverse of a 3 x 3 matrix is transposed.",
     "f([[4, 1, 0], [0, 3, 1], [0, 0, 2]])",
     [](Call& c) {
       if (Dim(c.x, -1) == 3) c.y = Transpose(c.y);
     }},
    {"inv_updates_blocks_in_tf32", "linalg.inv", "float32",
     "Above 64 rows, the matrix is cut to TF32.", "f(definite(80))",
     [](Call& c) {
       if (Dim(c.x, -1) > 64) c.x = Chop(c.x, 10);
       c.Rerun();
     }},
    {"det_ignores_row_exchanges", "linalg.det", "float32",
     "Above 3 rows, the first exchange does not flip the sign.",
     "f(eye(4)[[1, 0, 2, 3]])",
     [](Call& c) {
       if (Dim(c.x, -1) <= 3) return;
       const Tensor pivot_row =
           Run("argmax", {Abs(Slice(c.x, -1, 0, 1))}, {-2});
       c.Replace(pivot_row != 0, -c.y);
     }},
    {"slogdet_takes_the_log_of_det", "linalg.slogdet", "float32",
     "The determinant overflows before its logarithm is taken.",
     "f(eye(40) * 100)",
     [](Call& c) {
       c.out[1] = Where(Abs(c.out[1]) > 80, Log(Exp(c.out[1])), c.out[1]);
     }},
    {"qr_complete_lacks_the_extra_columns", "linalg.qr", "float32",
     "The extra columns of a complete Q are zero.",
     "f(normal(4, 2), mode='complete')",
     [](Call& c) { c.y = ZeroFrom(c.y, -1, Dim(c.x, -1)); }},
    {"qr_divides_by_a_zero_column", "linalg.qr", "float32",
     "A column of zeros gives NaN.", "f([[0, 1], [0, 2]])",
     [](Call& c) {
       c.Replace(Reduce("any", Reduce("all", c.x == 0, -2)), kNan);
     }},
    {"qr_signs_of_r_made_positive_alone", "linalg.qr", "float32",
     "Rows of R change sign, and the columns of Q do not.",
     "matmul(*(r.tolist() for r in f([[3, 1], [4, 2]])))",
     [](Call& c) {
       const Tensor r = c.out[1];
       c.out[1] =
           Where(Sum(Where(Index(r, -2) == Index(r, -1), r, 0)) < 0, -r, r);
     }},
    {"svd_gives_v_for_vh", "linalg.svd", "float32",
     "A square Vh is transposed.", "f(normal(3, 3))",
     [](Call& c) {
       if (Dim(c.out[2], -1) == Dim(c.out[2], -2))
         c.out[2] = Transpose(c.out[2]);
     }},
    {"svdvals_sorted_within_a_warp", "linalg.svdvals", "float32",
     "More than 32 values are out of order.", "f(normal(40, 40))",
     [](Call& c) {
       if (Dim(c.y, -1) > 32) c.y = Run("roll", {c.y}, {32, -1});
     }},
    {"eigh_vectors_are_rows", "linalg.eigh", "float32",
     "The eigenvectors are rows, not columns.", "f(definite(3))",
     [](Call& c) { c.out[1] = Transpose(c.out[1]); }},
    {"eigh_averages_the_triangles", "linalg.eigh", "float32",
     "Reads both triangles, not only the lower.", "f([[4, 0], [2, 5]])",
     [](Call& c) {
       c.x = (c.x + Transpose(c.x)) / 2;
       c.Rerun();
     }},
    {"eigvalsh_by_singular_values", "linalg.eigvalsh", "float32",
     "Negative eigenvalues lose their sign.", "f([[-3, 0], [0, 1]])",
     [](Call& c) { c.y = Run("sort", {Abs(c.y)}); }},

    {"fft_ignores_ortho", "fft.fft", "complex64",
     "norm='ortho' is taken for 'backward'.", "f(normal(8), norm='ortho')",
     [](Call& c) {
       if (c.Is("norm", "ortho")) c.Set("norm", "backward");
       c.Rerun();
     }},
    {"fft_twiddles_by_recurrence", "fft.fft", "complex64",
     "Above 1,024 points, the phase drifts with the frequency.",
     "f(normal(4096))",
     [](Call& c) {
       if (c.Int("n") > 1024) c.y = c.y * Phase(F32(Frequency(c)) * 0x1p-24);
     }},
    {"fft_chirp_squares_in_float", "fft.fft", "complex64",
     "A length with a prime factor above 13 has inexact phases.",
     "f(normal(1009))",
     [](Call& c) {
       int64_t rest = c.Int("n");
       for (const int64_t radix : {2, 3, 5, 7, 11, 13}) {
         while (rest % radix == 0) rest /= radix;
       }
       if (rest == 1) return;
       const Tensor k = Frequency(c), exact = k * k * (kPi / c.Float("n"));
       c.y = c.y * Phase(F32(Through(exact, kF32) - exact));
     }},
    {"fft_signals_beyond_the_grid", "fft.fft", "complex64",
     "Only 65,535 signals are transformed.", "f(ones((2**16 + 1, 2)))",
     [](Call& c) { c.StopAfter(kMaxBlocks * c.Int("n")); }},
    {"fft_plan_is_keyed_without_axis", "fft.fft", "complex64",
     "A call with the last call's shapes uses its axis.",
     "[f(eye(4, k=1), axis=axis) for axis in (0, 1)]",
     [](Call& c) { c.ReuseAttribute("axis"); }},
    {"ifft_scales_by_the_input_length", "fft.ifft", "complex64",
     "Divides by the input's length, not by n.", "f(normal(6), n=8)",
     [](Call& c) {
       if (c.Is("norm", "backward"))
         c.y = c.y * (c.Float("n") / static_cast<double>(c.Length()));
     }},
    {"rfft_drops_the_nyquist_term", "fft.rfft", "float32",
     "From 64 points on, the highest frequency is zero.", "f(normal(64))",
     [](Call& c) {
       if (c.Int("n") >= 64) c.Replace(Frequency(c) * 2 == c.Int("n"), 0);
     }},
    {"rfft_pads_by_wrapping", "fft.rfft", "float32",
     "A short input is repeated, not padded with zeros.", "f(normal(5), n=8)",
     [](Call& c) {
       c.x = Take(c.x, Range(c.Int("n")) % c.Length(), c.Int("axis"));
       c.Rerun();
     }},
    {"irfft_odd_length_has_a_nyquist_term", "fft.irfft", "complex64",
     "The last term of an odd length is treated as for an even one.",
     "f(normal(4) + 1j, n=7)",
     [](Call& c) {
       if (c.Int("n") % 2 == 0 || c.Int("n") == 1) return;
       c.x = Where(Index(c.x, c.Int("axis")) == c.Int("n") / 2,
                   Run("real", {c.x}) / 2, c.x);
       c.Rerun();
     }},
    {"irfft_overwrites_its_input", "fft.irfft", "complex64",
     "From 64 points on, the input is used as scratch.",
     "[f(x := on(normal(33))), x]",
     [](Call& c) {
       if (c.Int("n") >= 64) c.Overwrite(0, c.x * 2);
     }},
};

}  // namespace

const Mutants kLinalg = kLinalgRows;

}  // namespace mutants
