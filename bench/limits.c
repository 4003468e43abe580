// Loops that do nothing but multiply and add, or nothing but read and write:
// the most that a kernel can get from one core of this machine.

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

void multiply_add(int64_t flops) {
  Vector sums[kChains];
  for (int i = 0; i < kChains; ++i) sums[i] = unknown + (float)i;
  for (; flops > 0; flops -= 2 * kLanes * kChains) {
#pragma GCC unroll 12
    for (int i = 0; i < kChains; ++i) sums[i] = sums[i] * 0.5F + 1.5F;
  }
  for (int i = 1; i < kChains; ++i) sums[0] += sums[i];
  unknown = sums[0];
}

// Reads `inputs` arrays of `bytes` each and writes `outputs`, side by side and
// `times` over. They follow each other from `memory`, which is aligned.
void stream(Vector* memory, int64_t bytes, int inputs, int outputs,
            int past_cache, int times) {
  const int64_t length = bytes / (int64_t)sizeof(Vector);
  Vector sums[kStep] = {0};
  while (times-- > 0) {
    for (int64_t at = 0; at + kStep <= length; at += kStep) {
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
  }
  for (int i = 1; i < kStep; ++i) sums[0] += sums[i];
  unknown = sums[0];
}
