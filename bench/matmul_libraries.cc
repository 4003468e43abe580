// Times the CPU device's float32 matmul beside the maintained libraries, and
// prints GFLOP/s as a Markdown table.
//
//   env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE matmul_libraries [THREADS]
//
// The contenders take turns and each keeps its best time, since the machine's
// speed drifts by more than they differ. All results are checked against ours.

#include <cblas.h>
#include <dlfcn.h>
#include <dnnl.h>
#include <libxsmm.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <exception>
#include <functional>
#include <random>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "tensorplug/runtime.hpp"

// From omp.h, of which each compiler has its own; oneDNN uses that of GCC.
extern "C" void omp_set_num_threads(int threads);

namespace {

struct Case {
  int m;
  int k;
  int n;
  bool transposed;  // The right operand, as in x @ w.T.
};

constexpr std::array<Case, 10> kCases = {{{1024, 1024, 1024, false},
                                          {2048, 384, 384, true},
                                          {2048, 384, 1536, true},
                                          {2048, 1536, 384, true},
                                          {128, 384, 1536, false},
                                          {128, 384, 1536, true},
                                          {16, 384, 1536, true},
                                          {1, 768, 3072, false},
                                          {1, 768, 3072, true},
                                          {64, 64, 64, false}}};

using Contender = std::function<void()>;  // Null if it cannot run a case.

// BLIS has the same symbols as OpenBLAS, so it is not linked.
template <typename Function>
Function* BlisSymbol(const char* name) {
  static void* const library = dlopen("libblis.so.4", RTLD_NOW | RTLD_DEEPBIND);
  void* symbol = library != nullptr ? dlsym(library, name) : nullptr;
  if (symbol == nullptr) throw std::runtime_error("cannot load libblis.so.4");
  return reinterpret_cast<Function*>(symbol);
}

// The kernels of LIBXSMM run on one thread and leave blocking to the caller.
// They are column-major, so they compute the transposed product.
Contender Xsmm(const Case& s, int threads, const float* a, const float* b,
               float* c) {
  if (threads > 1 || s.transposed) return nullptr;
  const float beta = 0;
  const int flags = LIBXSMM_GEMM_FLAG_NONE;
  const int prefetch = LIBXSMM_GEMM_PREFETCH_NONE;
  const libxsmm_smmfunction kernel =
      libxsmm_smmdispatch(s.n, s.m, s.k, nullptr, nullptr, nullptr, nullptr,
                          &beta, &flags, &prefetch);
  if (kernel == nullptr) return nullptr;
  return [=] { kernel(b, a, c); };
}

double BestSeconds(const Contender& run) {
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + std::chrono::milliseconds(30);
  std::chrono::duration<double> best = std::chrono::hours(1);
  for (auto start = Clock::now(); start < deadline; start = Clock::now()) {
    run();
    best = std::min<decltype(best)>(best, Clock::now() - start);
  }
  return best.count();
}

std::vector<float> Random(size_t count) {
  std::mt19937 generator(count);
  std::uniform_real_distribution<float> uniform(-1, 1);
  std::vector<float> values(count);
  for (float& value : values) value = uniform(generator);
  return values;
}

void Compare(const Case& s, int threads) {
  const std::vector<float> a = Random(static_cast<size_t>(s.m) * s.k);
  const std::vector<float> b = Random(static_cast<size_t>(s.k) * s.n);
  std::vector<float> c(static_cast<size_t>(s.m) * s.n);

  const tp::Device device("cpu(threads=" + std::to_string(threads) + ")");
  const tp::Op matmul("matmul");
  const auto x = tp::Tensor::FromVector(a, {s.m, s.k}, device);
  const auto w = s.transposed
                     ? tp::Op("permute_dims")(
                           {tp::Tensor::FromVector(b, {s.n, s.k}, device)},
                           {std::vector<int64_t>{1, 0}})
                     : tp::Tensor::FromVector(b, {s.k, s.n}, device);
  const std::vector<float> expected = matmul({x, w}).ToVector<float>();

  const int ldb = s.transposed ? s.k : s.n;
  const auto blas = [&](decltype(cblas_sgemm)* sgemm) -> Contender {
    return [&, sgemm] {
      sgemm(CblasRowMajor, CblasNoTrans,
            s.transposed ? CblasTrans : CblasNoTrans, s.m, s.n, s.k, 1,
            a.data(), s.k, b.data(), ldb, 0, c.data(), s.n);
    };
  };
  const std::array<Contender, 5> contenders = {
      [&] { matmul({x, w}); }, blas(cblas_sgemm),
      blas(BlisSymbol<decltype(cblas_sgemm)>("cblas_sgemm")),
      [&] {
        dnnl_sgemm('N', s.transposed ? 'T' : 'N', s.m, s.n, s.k, 1, a.data(),
                   s.k, b.data(), ldb, 0, c.data(), s.n);
      },
      Xsmm(s, threads, a.data(), b.data(), c.data())};

  std::array<double, contenders.size()> speeds{};
  for (int round = 0; round < 10; ++round) {
    for (size_t i = 0; i < contenders.size(); ++i) {
      if (!contenders[i]) continue;
      // Lets the spinning threads of the previous library fall asleep.
      if (threads > 1)
        std::this_thread::sleep_for(std::chrono::milliseconds(120));
      std::ranges::fill(c, 0.0F);
      const double flops = 2e-9 * s.m * s.k * s.n;
      speeds[i] = std::max(speeds[i], flops / BestSeconds(contenders[i]));
      const auto close = [](float p, float q) {
        return std::abs(p - q) < 1e-3;
      };
      if (i > 0 && !std::ranges::equal(c, expected, close)) {
        throw std::runtime_error("results differ");
      }
    }
  }
  std::printf("| %d x %d x %d%s |", s.m, s.k, s.n, s.transposed ? ", w.T" : "");
  for (const double speed : speeds) {
    speed > 0 ? std::printf(" %.1f |", speed) : std::printf(" - |");
  }
  std::printf(" %.2f |\n",
              *std::max_element(&speeds[1], speeds.end()) / speeds[0]);
  std::fflush(stdout);
}

}  // namespace

int main(int argc, char** argv) try {
  const int threads = argc > 1 ? std::stoi(argv[1]) : 1;
  openblas_set_num_threads(threads);
  omp_set_num_threads(threads);
  BlisSymbol<void(int64_t)>("bli_thread_set_num_threads")(threads);
  std::puts(
      "| m x k x n | tensorplug | OpenBLAS | BLIS | oneDNN | LIBXSMM | "
      "our time / best |\n|---|--:|--:|--:|--:|--:|--:|");
  for (const Case& shape : kCases) Compare(shape, threads);
} catch (const std::exception& error) {
  std::fprintf(stderr, "matmul_libraries: %s\n", error.what());
  return 1;
}
