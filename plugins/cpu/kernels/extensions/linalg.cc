// Factorisations, by LAPACK. As in NumPy, all are done in double precision,
// which also spares us the single-precision routines' habit of rounding the
// size of their workspace down.

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <cstdint>
#include <limits>
#include <numbers>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "plugins/cpu/kernels/extensions/lapack.h"
#include "plugins/cpu/kernels/extensions/stack.h"
#include "plugins/cpu/kernels/kernel.h"

namespace tp::cpu {
namespace {

using Complex = std::complex<double>;

// LAPACK counts in 32 bits. Its workspaces take up to 64 elements for each row
// and column, and those of svd, eigh and eig up to 5 for each element.
constexpr int64_t kMostSide = int64_t{1} << 24;
constexpr int64_t kMostElements = std::numeric_limits<lapack_int>::max();
constexpr int64_t kMostSpectralElements = int64_t{1} << 28;

// On a matrix of fewer elements, OpenBLAS's threads cost more than they save.
constexpr int64_t kLeastShared = int64_t{512} * 512;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr const char* kNoConvergence = "kept LAPACK from converging";

// As std::any_of, but with no early exit, so that it is vectorised.
template <typename T, typename Test>
bool AnyOf(std::span<T> elements, const Test& test) {
  double found = 0;  // SSE2 cannot select integers by a test of doubles.
#pragma omp simd reduction(+ : found)
  for (size_t i = 0; i < elements.size(); ++i)
    found += test(elements[i]) ? 1.0 : 0.0;
  return found > 0;
}

// A column-major matrix in temporary memory.
template <typename T>
class Dense {
 public:
  Dense(const Launch& launch, int64_t rows, int64_t columns = 1)
      : rows_(rows),
        columns_(columns),
        scratch_(launch.allocator, rows * columns, sizeof(T)) {}

  T* data() const { return scratch_.data<T>(); }
  std::span<T> elements() const { return {data(), data() + rows_ * columns_}; }
  T& operator()(int64_t row, int64_t column = 0) const {
    return data()[column * rows_ + row];
  }

  bool IsFinite() const {
    return !AnyOf(elements(), [](T x) { return !std::isfinite(std::abs(x)); });
  }
  void ClearAboveDiagonal() const {
    for (int64_t j = 1; j < columns_; ++j) std::fill_n(&(*this)(0, j), j, T());
  }
  void SetIdentity() const {
    std::ranges::fill(elements(), T());
    for (int64_t i = 0; i < std::min(rows_, columns_); ++i) (*this)(i, i) = 1;
  }

 private:
  int64_t rows_;
  int64_t columns_;
  Scratch scratch_;
};

void CheckSize(Ints item, int64_t most_elements) {
  if (item.size() < 2) return;
  if (std::max(item[0], item[1]) > kMostSide ||
      item[0] * item[1] > most_elements) {
    throw Error(TP_INVALID_ARGUMENT,
                "a matrix of shape (" + std::to_string(item[0]) + ", " +
                    std::to_string(item[1]) + ") is past LAPACK's limit of " +
                    std::to_string(kMostSide) + " rows or columns and " +
                    std::to_string(most_elements) + " elements");
  }
}

// The axes that stack the matrices. Those of solve's two inputs are broadcast.
Ints BatchOf(const TpCall& call) {
  if (call.num_inputs == 1) {
    return ShapeOf(*call.inputs[0]).first(call.inputs[0]->rank - 2);
  }
  return ShapeOf(*call.results[0])
      .first(call.results[0]->rank - std::min(call.inputs[1]->rank, 2));
}

// A call as stacks of matrices. Making one allocates the results.
struct Problem {
  Problem(const Launch& launch, const TpCall& call, int64_t most_elements)
      : launch(launch),
        call(call),
        batch(BatchOf(call)),
        x(launch, *call.inputs[0], batch, 2) {
    CheckSize(ShapeOf(*call.inputs[0]).last(2), most_elements);
    results.reserve(call.num_results);
    for (TpTensor* slot : std::span(call.results, call.num_results)) {
      const Ints item = ShapeOf(*slot).subspan(batch.size());
      CheckSize(item, kMostElements);
      launch.Allocate(*slot);
      results.emplace_back(launch, *slot, batch, item.size());
    }
  }

  // Throws unless `info` is 0.
  void Require(int info, int64_t i, const char* otherwise) const {
    if (info == 0) return;
    const std::string which =
        x.count() > 1 ? "matrix " + std::to_string(i) + " of the stack "
                      : "the matrix ";
    throw Error(TP_INVALID_ARGUMENT, which + otherwise);
  }

  // Whether `a` is finite, as LAPACK requires. If not, matrix `i` of each
  // result becomes NaN.
  template <typename T>
  bool Admit(int64_t i, const Dense<T>& a) const {
    if (a.IsFinite()) return true;
    for (const Stack& result : results) result.WriteNan(i);
    return false;
  }

  const Launch& launch;
  const TpCall& call;
  Ints batch;
  Stack x;
  std::vector<Stack> results;
};

template <typename T>
void Cholesky(const Problem& p) {
  static constinit auto potrf = TP_LAPACK(T, dpotrf_work, zpotrf_work);
  const int64_t n = p.x.rows();
  const Dense<T> a(p.launch, n, n);
  for (int64_t i = 0; i < p.x.count(); ++i) {
    p.x.Read(i, a.data());
    a.ClearAboveDiagonal();
    if (!p.Admit(i, a)) continue;
    p.Require(potrf('L', n, a.data(), n), i, "is not positive definite");
    p.results[0].Write(i, a.data());
  }
}

// Factors matrix `i` into `lu`. Returns 0 unless it is singular.
template <typename T>
int FactorLu(const Problem& p, int64_t i, const Dense<T>& lu,
             const Dense<lapack_int>& pivots) {
  static constinit auto getrf = TP_LAPACK(T, dgetrf_work, zgetrf_work);
  const int64_t n = p.x.rows();
  if (n == 0) return 0;
  p.x.Read(i, lu.data());
  // A search for the pivot may pass a NaN over, and so lose it.
  if (AnyOf(lu.elements(), [](T x) {
        return std::isnan(std::real(x)) || std::isnan(std::imag(x));
      })) {
    std::ranges::fill(lu.elements(), kNan);
    for (int64_t j = 0; j < n; ++j) pivots(j) = j + 1;
    return 0;
  }
  return getrf(n, n, lu.data(), n, pivots.data());
}

template <typename T>
void Solve(const Problem& p) {
  static constinit auto getrs = TP_LAPACK(T, dgetrs_work, zgetrs_work);
  const TpTensor& x2 = *p.call.inputs[1];
  const Stack sides(p.launch, x2, p.batch, std::min(x2.rank, 2));
  const int64_t n = p.x.rows();
  const Dense<T> lu(p.launch, n, n);
  const Dense<T> b(p.launch, n, sides.columns());
  const Dense<lapack_int> pivots(p.launch, n);
  // Where OpenBLAS has one thread, ours share the right-hand sides.
  int64_t grain = std::max<int64_t>(GrainFor(n * n / 8), 64);
  if (sides.columns() >= 2 * grain && !lapack::ThreadBudget::IsOneThread()) {
    grain = sides.columns();
  }
  for (int64_t i = 0; i < p.x.count(); ++i) {
    if (i == 0 || !p.x.repeats_one()) {
      p.Require(FactorLu(p, i, lu, pivots), i, "is singular");
    }
    sides.Read(i, b.data());
    p.launch.For(sides.columns(), grain, [&](int64_t first, int64_t end) {
      getrs('N', n, end - first, lu.data(), n, pivots.data(), &b(0, first), n);
    });
    p.results[0].Write(i, b.data());
  }
}

// Of a number that is not zero.
double Sign(double x) { return std::isnan(x) ? x : std::copysign(1, x); }
Complex Sign(Complex x) { return x / std::abs(x); }

// det, or slogdet. Exponents are summed apart, so that no partial product
// overflows.
template <typename T>
void Determinant(const Problem& p) {
  const int64_t n = p.x.rows();
  const Dense<T> lu(p.launch, n, n);
  const Dense<lapack_int> pivots(p.launch, n);
  for (int64_t i = 0; i < p.x.count(); ++i) {
    const bool singular = FactorLu(p, i, lu, pivots) != 0;
    T sign = singular ? 0 : 1;
    double fraction = singular ? 0 : 1;
    int exponent = 0;
    for (int64_t j = 0; !singular && j < n; ++j) {
      sign *= Sign(pivots(j) == j + 1 ? lu(j, j) : -lu(j, j));
      int own = 0;
      int carried = 0;
      fraction *= std::frexp(std::abs(lu(j, j)), &own);
      fraction = std::frexp(fraction, &carried);
      exponent += own + carried;
    }
    if (p.results.size() == 1) {
      sign *= std::ldexp(fraction, exponent);
    } else {
      const double log = std::log(fraction) + exponent * std::numbers::ln2;
      p.results[1].Write(i, &log);
    }
    p.results[0].Write(i, &sign);
  }
}

template <typename T>
void Qr(const Problem& p) {
  static constinit auto geqrf = TP_LAPACK(T, dgeqrf, zgeqrf);
  static constinit auto orgqr = TP_LAPACK(T, dorgqr, zungqr);
  const int64_t m = p.x.rows();
  const int64_t n = p.x.columns();
  const int64_t k = std::min(m, n);
  const int64_t inner = p.results[0].columns();
  const Dense<T> a(p.launch, m, std::max(n, inner));  // Ends up holding Q.
  const Dense<T> r(p.launch, inner, n);
  const Dense<T> tau(p.launch, k);
  std::ranges::fill(r.elements(), T());
  for (int64_t i = 0; i < p.x.count(); ++i) {
    a.SetIdentity();
    p.x.Read(i, a.data());
    if (k > 0) {
      const bool finite = a.IsFinite();
      if (finite) geqrf(m, n, a.data(), m, tau.data());
      // Finite values too may overflow on the way.
      if (!finite || !a.IsFinite() || !tau.IsFinite()) {
        std::ranges::fill(a.elements(), kNan);
      }
      for (int64_t j = 0; j < n; ++j) {
        std::copy_n(&a(0, j), std::min(j + 1, k), &r(0, j));
      }
      if (a.IsFinite()) orgqr(m, inner, k, a.data(), m, tau.data());
    }
    p.results[0].Write(i, a.data());
    p.results[1].Write(i, r.data());
  }
}

// svd, or svdvals.
template <typename T>
void Svd(const Problem& p) {
  static constinit auto gesdd = TP_LAPACK(T, dgesdd, zgesdd);
  const bool vectors = p.results.size() == 3;
  const int64_t m = p.x.rows();
  const int64_t n = p.x.columns();
  const int64_t k = std::min(m, n);
  const int64_t left = vectors ? p.results[0].columns() : 1;
  const int64_t right = vectors ? p.results[2].rows() : 1;
  const char job = !vectors ? 'N' : std::max(left, right) > k ? 'A' : 'S';
  const Dense<T> a(p.launch, m, n);
  const Dense<double> s(p.launch, k);
  const Dense<T> u(p.launch, m, left);
  const Dense<T> vh(p.launch, right, n);
  u.SetIdentity();  // What a matrix with no elements gets.
  vh.SetIdentity();
  for (int64_t i = 0; i < p.x.count(); ++i) {
    p.x.Read(i, a.data());
    if (!p.Admit(i, a)) continue;
    if (k > 0) {
      p.Require(gesdd(job, m, n, a.data(), m, s.data(), u.data(), m, vh.data(),
                      right),
                i, kNoConvergence);
    }
    p.results[vectors ? 1 : 0].Write(i, s.data());
    if (!vectors) continue;
    p.results[0].Write(i, u.data());
    p.results[2].Write(i, vh.data());
  }
}

// eigh, or eigvalsh.
template <typename T>
void Eigh(const Problem& p) {
  static constinit auto heevd = TP_LAPACK(T, dsyevd, zheevd);
  const bool vectors = p.results.size() == 2;
  const int64_t n = p.x.rows();
  const Dense<T> a(p.launch, n, n);
  const Dense<double> w(p.launch, n);
  for (int64_t i = 0; i < p.x.count(); ++i) {
    p.x.Read(i, a.data());
    a.ClearAboveDiagonal();
    if (!p.Admit(i, a)) continue;
    p.Require(heevd(vectors ? 'V' : 'N', 'L', n, a.data(), n, w.data()), i,
              kNoConvergence);
    p.results[0].Write(i, w.data());
    if (vectors) p.results[1].Write(i, a.data());
  }
}

// `v` has no elements if the vectors are not wanted.
int Geev(const Launch&, int64_t n, const Dense<Complex>& a,
         const Dense<Complex>& w, const Dense<Complex>& v) {
  static constinit auto geev = TP_LAPACK(Complex, dgeev, zgeev);
  return geev('N', v.elements().empty() ? 'N' : 'V', n, a.data(), n, w.data(),
              nullptr, 1, v.data(), n);
}

// Unlike the complex routine, this one gives exact conjugate pairs.
int Geev(const Launch& launch, int64_t n, const Dense<double>& a,
         const Dense<Complex>& w, const Dense<Complex>& v) {
  static constinit auto geev = TP_LAPACK(double, dgeev, zgeev);
  const int64_t rows = v.elements().empty() ? 0 : n;
  const Dense<double> parts(launch, n, 2);
  const Dense<double> packed(launch, rows, n);
  const int info = geev('N', rows == 0 ? 'N' : 'V', n, a.data(), n, &parts(0),
                        &parts(0, 1), nullptr, 1, packed.data(), n);
  for (int64_t j = 0; info == 0 && j < n; ++j) {
    w(j) = {parts(j), parts(j, 1)};
    // A pair's two columns hold the real and imaginary parts of the first.
    const bool first = w(j).imag() > 0 && j + 1 < n;
    const bool second = w(j).imag() < 0 && j > 0;
    for (int64_t i = 0; i < rows; ++i) {
      v(i, j) = second ? std::conj(v(i, j - 1))
                       : Complex(packed(i, j), first ? packed(i, j + 1) : 0);
    }
  }
  return info;
}

// eig, or eigvals.
template <typename T>
void Eig(const Problem& p) {
  const bool vectors = p.results.size() == 2;
  const int64_t n = p.x.rows();
  const Dense<T> a(p.launch, n, n);
  const Dense<Complex> w(p.launch, n);
  const Dense<Complex> v(p.launch, n, vectors ? n : 0);
  for (int64_t i = 0; i < p.x.count(); ++i) {
    p.x.Read(i, a.data());
    if (!p.Admit(i, a)) continue;
    p.Require(Geev(p.launch, n, a, w, v), i, kNoConvergence);
    p.results[0].Write(i, w.data());
    if (vectors) p.results[1].Write(i, v.data());
  }
}

struct Factorisation {
  std::string_view op;
  void (*run)(const Problem& p);
  int64_t most_elements;
};

template <typename T>
constexpr auto kFactorisations = std::to_array<Factorisation>({
    {"linalg.cholesky", Cholesky<T>, kMostElements},
    {"linalg.solve", Solve<T>, kMostElements},
    {"linalg.det", Determinant<T>, kMostElements},
    {"linalg.slogdet", Determinant<T>, kMostElements},
    {"linalg.qr", Qr<T>, kMostElements},
    {"linalg.svd", Svd<T>, kMostSpectralElements},
    {"linalg.svdvals", Svd<T>, kMostSpectralElements},
    {"linalg.eigh", Eigh<T>, kMostSpectralElements},
    {"linalg.eigvalsh", Eigh<T>, kMostSpectralElements},
    {"linalg.eig", Eig<T>, kMostSpectralElements},
    {"linalg.eigvals", Eig<T>, kMostSpectralElements},
});

}  // namespace

Kernel FindLinalg(const KernelQuery& query) {
  for (const Factorisation& entry : query.operands.code == kDLComplex
                                        ? kFactorisations<Complex>
                                        : kFactorisations<double>) {
    if (entry.op != query.op) continue;
    return [&entry](const Launch& launch, const TpCall& call) {
      if (std::any_of(call.results, call.results + call.num_results,
                      [](auto* slot) { return tp_num_elements(slot) > 0; })) {
        const Ints matrix = ShapeOf(*call.inputs[0]).last(2);
        const lapack::ThreadBudget budget(
            matrix[0] * matrix[1] < kLeastShared ? 1 : launch.threads);
        entry.run(Problem(launch, call, entry.most_elements));
      }
    };
  }
  return nullptr;
}

}  // namespace tp::cpu
