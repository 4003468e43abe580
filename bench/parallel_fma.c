// Nothing but multiply-adds in registers, on each of `threads` threads: how far
// this machine scales at best. parallel_cases.py compiles it.

#ifdef __AVX512F__
typedef float Vector __attribute__((vector_size(64)));
#elif defined(__AVX__)
typedef float Vector __attribute__((vector_size(32)));
#else
typedef float Vector __attribute__((vector_size(16)));
#endif

static volatile Vector unknown;

float fma_loop(int threads, long rounds) {
  float total = 0;
#pragma omp parallel num_threads(threads) reduction(+ : total)
  {
    // Enough independent chains to fill the pipelines.
    Vector sums[12];
    for (int i = 0; i < 12; ++i) sums[i] = unknown + (float)i;
    for (long round = 0; round < rounds; ++round) {
#pragma GCC unroll 12
      for (int i = 0; i < 12; ++i) sums[i] = sums[i] * 0.5F + 1.5F;
    }
    for (int i = 1; i < 12; ++i) sums[0] += sums[i];
    for (unsigned i = 0; i < sizeof(Vector) / 4; ++i) total += sums[0][i];
  }
  return total;
}
