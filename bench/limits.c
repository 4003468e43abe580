// Loops that do nothing but multiply and add, or nothing but read and write:
// the most that a kernel can get from this machine.

#include <stdint.h>

#ifdef __AVX__
#include <immintrin.h>
#endif

#ifdef __AVX512F__
typedef float Vector __attribute__((vector_size(64)));
#define STORE_PAST_CACHE(to, value) _mm512_stream_ps((float*)(to), value)
#elif defined(__AVX__)
typedef float Vector __attribute__((vector_size(32)));
#define STORE_PAST_CACHE(to, value) _mm256_stream_ps((float*)(to), value)
#else
typedef float Vector __attribute__((vector_size(16)));
#define STORE_PAST_CACHE(to, value) (*(to) = (value))
#endif

enum {
  kLanes = sizeof(Vector) / sizeof(float),
  kChains = 12,  // Enough independent sums to fill the pipelines.
  kStep = 256 / sizeof(Vector),
};

// Keeps the compiler from knowing a loop's start or dropping its result.
static volatile Vector unknown;

void multiply_add(int threads, int64_t flops) {
  const int64_t rounds = flops / (2 * kLanes * kChains) / threads;
#pragma omp parallel num_threads(threads)
  {
    Vector sums[kChains];
    for (int i = 0; i < kChains; ++i) sums[i] = unknown + (float)i;
    for (int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 12
      for (int i = 0; i < kChains; ++i) sums[i] = sums[i] * 0.5F + 1.5F;
    }
    for (int i = 1; i < kChains; ++i) sums[0] += sums[i];
    unknown = sums[0];
  }
}

// Reads `inputs` arrays and writes `outputs`, side by side. They lie `bytes`
// apart from `memory` on, which is aligned to 64 bytes.
void stream(int threads, Vector* memory, int64_t bytes, int inputs, int outputs,
            int past_cache) {
  const int64_t length = bytes / (int64_t)sizeof(Vector);
#pragma omp parallel num_threads(threads)
  {
    Vector sums[kStep] = {0};
#pragma omp for schedule(static) nowait
    for (int64_t at = 0; at <= length - kStep; at += kStep) {
      Vector* array = memory + at;
      for (int k = 0; k < inputs; ++k, array += length) {
        for (int i = 0; i < kStep; ++i) sums[i] += array[i];
      }
      for (int k = 0; k < outputs; ++k, array += length) {
        if (past_cache) {
          for (int i = 0; i < kStep; ++i) STORE_PAST_CACHE(array + i, sums[i]);
        } else {
          for (int i = 0; i < kStep; ++i) array[i] = sums[i];
        }
      }
    }
    for (int i = 1; i < kStep; ++i) sums[0] += sums[i];
    unknown = sums[0];
  }
}
