// The loops of simd/word_loops.h. They are written in intrinsics, since Highway
// 1.0 has no target with these instructions.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include "plugins/cpu/simd/gemm_loops.h"
#include "plugins/cpu/simd/loops.h"
#include "plugins/cpu/simd/word_loops.h"

#ifdef __x86_64__

// GCC 12 warns of the undefined vectors in its own header.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#define TP_WORDS \
  __attribute__((target("avx512f,avx512bw,avx512vnni,avx512bf16")))
#define TP_WORDS_INLINE TP_WORDS __attribute__((always_inline)) inline

namespace tp::cpu {
namespace {

constexpr int64_t kWord = WordLoops::kSize;
constexpr int64_t kLanes = 16;
constexpr int64_t kBytes = kLanes * kWord;  // Of a vector.
// Six rows of four vectors take 24 of the 32 registers.
constexpr int64_t kVectors = 4;
constexpr int64_t kWidth = kVectors * kLanes;
static_assert(WordLoops::kNarrowColumns == kLanes);

// A mask of the first `count` of 64 lanes. The count may be any number.
constexpr uint64_t First(int64_t count) {
  return count >= 64 ? ~uint64_t{0}
                     : (uint64_t{1} << std::max<int64_t>(count, 0)) - 1;
}

// The first `bytes` of a vector, and then zeros. It touches no others.
TP_WORDS_INLINE __m512i LoadFirst(const std::byte* from, int64_t bytes) {
  return bytes >= kBytes ? _mm512_loadu_si512(from)
                         : _mm512_maskz_loadu_epi8(First(bytes), from);
}

// Each kind of word has the size of a number, what packing flips in the right
// operand, and a vector of sums. Unlike __m512, that type aliases nothing, so
// the compiler keeps the sums in registers.
struct Bfloat16Words {
  static constexpr int64_t kSize = 2;
  static constexpr char kFlip = 0;
  using Sums = float __attribute__((vector_size(kBytes)));
  TP_WORDS_INLINE static Sums Dot(Sums sum, __m512i a, __m512i b) {
    return _mm512_dpbf16_ps(sum, __m512bh(a), __m512bh(b));
  }
};

// The two steps by which that instruction is defined, but with subnormals.
struct CarefulWords : Bfloat16Words {
  TP_WORDS_INLINE static Sums Dot(Sums sum, __m512i a, __m512i b) {
    const __m512i upper = _mm512_set1_epi32(-0x10000);
    sum = _mm512_fmadd_ps(__m512(a & upper), __m512(b & upper), sum);
    return _mm512_fmadd_ps(__m512(_mm512_slli_epi32(a, 16)),
                           __m512(_mm512_slli_epi32(b, 16)), sum);
  }
};

// The instruction takes one signed factor and one unsigned. So the right
// operand is moved by 128 into the other range, and each row starts from a sum
// that makes up for that.
template <bool kSigned>
struct ByteWords {
  static constexpr int64_t kSize = 1;
  static constexpr char kFlip = -128;
  using Sums = uint32_t __attribute__((vector_size(kBytes)));
  TP_WORDS_INLINE static Sums Dot(Sums sum, __m512i a, __m512i b) {
    // With the intrinsic, GCC 12 copies each sum twice at every step.
    asm("vpdpbusd %2, %1, %0"
        : "+v"(sum)
        : "v"(kSigned ? b : a), "v"(kSigned ? a : b));
    return sum;
  }
};

TP_WORDS_INLINE __m512i Broadcast(const std::byte* word) {
  int32_t bits = 0;
  std::memcpy(&bits, word, kWord);
  return _mm512_set1_epi32(bits);
}

// Where nearly all the time of a large product goes: tiles of kRows rows by the
// first kCount vectors of a panel.
template <typename Words, int kRows, int kCount>
TP_WORDS void WordTiles(const Tiles& given, const Prefetch& prefetch,
                        const Addends& addends) {
  using Sums = typename Words::Sums;
  constexpr int kSums = kRows * kCount;
  const Tiles tiles = given;  // A store to `c` might alias the original.
  const auto last =
      static_cast<__mmask16>(First(tiles.columns - (kCount - 1) * kLanes));
  // The columns of vector `i` of a tile, and its place in rows of `stride`.
  const auto mask = [&](int i) -> __mmask16 {
    return i % kCount == kCount - 1 ? last : 0xFFFF;
  };
  const auto offset = [](int i, int64_t stride) {
    return i / kCount * stride * kWord + i % kCount * kBytes;
  };
  const int64_t a_stride = tiles.a_row_stride * kWord;
  for (int64_t tile = 0; tile < tiles.series.count; ++tile) {
    const std::byte* a = tiles.a + tile * tiles.series.a_step;
    const std::byte* b = tiles.b + tile * tiles.series.b_step;
    std::byte* c = tiles.c + tile * tiles.series.c_step;
    Sums sums[kSums];
#pragma GCC unroll 24
    for (int i = 0; i < kSums; ++i) {
      __builtin_prefetch(c + offset(i, tiles.c_stride));
      sums[i] = tiles.accumulate || Words::kFlip == 0
                    ? Sums{}
                    : Sums(Broadcast(a + i / kCount * a_stride - kWord));
    }
    const std::byte* soon = prefetch.data + tile * prefetch.tile_step;
    const int64_t step = prefetch.depth_step;
    const std::byte* end = a + tiles.depth * kWord;
    do {
      __builtin_prefetch(soon, 0, 2);  // Into the second-level cache.
      __m512i y[kCount];
#pragma GCC unroll 4
      for (int j = 0; j < kCount; ++j)
        y[j] = _mm512_loadu_si512(b + j * kBytes);
#pragma GCC unroll 24
      for (int i = 0; i < kSums; ++i) {
        sums[i] = Words::Dot(sums[i], Broadcast(a + i / kCount * a_stride),
                             y[i % kCount]);
      }
      a += kWord;
      b += kWidth * kWord;
      soon += step;
    } while (a != end);
    // The sums so far come first, as one more addend.
    for (int j = tiles.accumulate ? -1 : 0; j < addends.count; ++j) {
      const std::byte* x =
          j < 0 ? c : addends.each[j].data + tile * kWidth * kWord;
      const int64_t stride = j < 0 ? tiles.c_stride : addends.each[j].stride;
#pragma GCC unroll 24
      for (int i = 0; i < kSums; ++i) {
        sums[i] +=
            Sums(_mm512_maskz_loadu_epi32(mask(i), x + offset(i, stride)));
      }
    }
#pragma GCC unroll 24
    for (int i = 0; i < kSums; ++i) {
      _mm512_mask_storeu_epi32(c + offset(i, tiles.c_stride), mask(i),
                               __m512i(sums[i]));
    }
  }
}

// By rows, and then by vectors, of which there are at most kMost.
template <typename Words, int kMost, size_t... kIndex>
constexpr auto TileLoops(std::index_sequence<kIndex...>) {
  return std::array{
      WordTiles<Words, kIndex / kMost + 1, kIndex % kMost + 1>...};
}

template <typename Words, int kRows, int kMost>
void Packed(const Tiles& tiles, const Prefetch& prefetch,
            const Addends& addends) {
  static constexpr auto kLoops = TileLoops<Words, kMost>(
      std::make_index_sequence<size_t{kRows} * kMost>());
  kLoops[(tiles.rows - 1) * kMost + (tiles.columns - 1) / kLanes](
      tiles, prefetch, addends);
}

template <typename Words, int kRows, int kMost>
void Outer(const Tiles& tiles) {
  Packed<Words, kRows, kMost>(tiles, {tiles.a}, {});
}

// Finds whether any number is neither zero nor at least 2^-56. The last bit of
// the others is worth 2^-63 or more, so their products and sums are multiples
// of 2^-126, and never subnormal.
template <typename Words>
struct TinyFinder {
  static constexpr bool kLooks = Words::kSize == 2;

  TP_WORDS_INLINE void See(__m512i x) {
    if (!kLooks) return;
    // Doubling drops the sign, and the decrement makes zero the greatest.
    const __m512i key =
        _mm512_sub_epi16(_mm512_add_epi16(x, x), _mm512_set1_epi16(1));
    least = _mm512_min_epu16(least, key);
  }
  TP_WORDS_INLINE bool Found() const {
    constexpr int16_t kLimit = 2 * ((127 - 56) << 7) - 1;
    return _mm512_cmplt_epu16_mask(least, _mm512_set1_epi16(kLimit)) != 0;
  }

  __m512i least = {-1, -1, -1, -1, -1, -1, -1, -1};
};

template <typename Words>
TP_WORDS bool Prepare(std::byte* out, const std::byte* row, int64_t depth) {
  const int64_t bytes = depth * Words::kSize;
  const int64_t padded = (bytes + kWord - 1) & -kWord;
  TinyFinder<Words> tiny;
  typename Words::Sums excess{};  // The product with flipped zeros.
  for (int64_t i = 0; i < bytes; i += kBytes) {
    const __m512i x = LoadFirst(row + i, bytes - i);
    __builtin_prefetch(row + i + 32 * kBytes);
    tiny.See(x);
    if (i + kBytes <= padded) {
      _mm512_storeu_si512(out + i, x);
    } else {
      _mm512_mask_storeu_epi8(out + i, First(padded - i), x);
    }
    if (Words::kFlip != 0) {
      excess = Words::Dot(excess, x, _mm512_set1_epi8(Words::kFlip));
    }
  }
  if (Words::kFlip == 0) return tiny.Found();
  std::array<uint32_t, kLanes> lanes;  // Unsigned, since their sum may wrap.
  _mm512_storeu_si512(lanes.data(), __m512i(excess));
  uint32_t start = 0;
  for (const uint32_t lane : lanes) start -= lane;
  std::memcpy(out - kWord, &start, kWord);
  return tiny.Found();
}

template <typename Words>
TP_WORDS bool Inspect(const std::byte* row, int64_t depth) {
  const int64_t bytes = depth * Words::kSize;
  TinyFinder<Words> tiny;
  for (int64_t i = 0; i < bytes; i += kBytes) {
    __builtin_prefetch(row + i + 32 * kBytes);
    tiny.See(LoadFirst(row + i, bytes - i));
  }
  return tiny.Found();
}

// Stores a vector of a panel.
template <typename Words>
TP_WORDS_INLINE void StorePacked(std::byte* to, __m512i x,
                                 TinyFinder<Words>& tiny) {
  tiny.See(x);
  _mm512_storeu_si512(to, x ^ _mm512_set1_epi8(Words::kFlip));
}

// Turns the same 64 bytes of two or four rows into as many vectors of words.
// Interleaving works within 128 bits, so each row is first dealt out to those.
TP_WORDS_INLINE void Interleave(__m512i (&x)[2]) {
  const __m512i order = _mm512_setr_epi64(0, 4, 1, 5, 2, 6, 3, 7);
  const __m512i first = _mm512_permutexvar_epi64(order, x[0]);
  const __m512i second = _mm512_permutexvar_epi64(order, x[1]);
  x[0] = _mm512_unpacklo_epi16(first, second);
  x[1] = _mm512_unpackhi_epi16(first, second);
}
TP_WORDS_INLINE void Interleave(__m512i (&x)[4]) {
  const __m512i order =
      _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
#pragma GCC unroll 4
  for (__m512i& row : x) row = _mm512_permutexvar_epi32(order, row);
  const __m512i pairs[] = {
      _mm512_unpacklo_epi8(x[0], x[1]), _mm512_unpacklo_epi8(x[2], x[3]),
      _mm512_unpackhi_epi8(x[0], x[1]), _mm512_unpackhi_epi8(x[2], x[3])};
  x[0] = _mm512_unpacklo_epi16(pairs[0], pairs[1]);
  x[1] = _mm512_unpackhi_epi16(pairs[0], pairs[1]);
  x[2] = _mm512_unpacklo_epi16(pairs[2], pairs[3]);
  x[3] = _mm512_unpackhi_epi16(pairs[2], pairs[3]);
}

// The address of a word in panels that are `words` deep.
constexpr std::byte* PlaceOf(std::byte* panels, int64_t words, int64_t word,
                             int64_t column) {
  return panels + (((column & -kWidth) * words) + word * kWidth +
                   (column & (kWidth - 1))) *
                      kWord;
}

template <typename Words>
TP_WORDS bool PackRows(std::byte* out, const std::byte* b, int64_t b_stride,
                       int64_t depth, int64_t columns) {
  constexpr int64_t kSize = Words::kSize;
  constexpr int64_t kRows = kWord / kSize;  // In a word.
  constexpr int64_t kLead = 16;  // The rows that it prefetches ahead.
  const int64_t words = (depth + kRows - 1) / kRows;
  TinyFinder<Words> tiny;
  for (int64_t k = 0; k < depth; k += kRows) {
    for (int64_t column = 0; column < columns; column += kRows * kLanes) {
      __m512i x[kRows];
#pragma GCC unroll 4
      for (int64_t i = 0; i < kRows; ++i) {
        const std::byte* from = b + ((k + i) * b_stride + column) * kSize;
        __builtin_prefetch(from + kLead * b_stride * kSize, 0, 2);
        x[i] = LoadFirst(from, k + i < depth ? (columns - column) * kSize : 0);
      }
      Interleave(x);
      std::byte* to = PlaceOf(out, words, k / kRows, column);
#pragma GCC unroll 4
      for (int64_t i = 0; i < kRows; ++i) {
        StorePacked<Words>(to + i * kBytes, x[i], tiny);
      }
    }
  }
  return tiny.Found();
}

// Each round interleaves the first half of the vectors with the second.
TP_WORDS_INLINE void Transpose(__m512i (&x)[kLanes]) {
  const __m512i lower =
      _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
  const __m512i upper = _mm512_add_epi32(lower, _mm512_set1_epi32(kLanes / 2));
#pragma GCC unroll 4
  for (int round = 1; round < kLanes; round *= 2) {
    __m512i y[kLanes];
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) {
      y[i] = _mm512_permutex2var_epi32(x[i / 2], i % 2 == 0 ? lower : upper,
                                       x[i / 2 + kLanes / 2]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) x[i] = y[i];
  }
}

// Packs the first `bytes` of each of `columns` columns, as at most a square.
template <typename Words>
TP_WORDS_INLINE void PackSquare(std::byte* to, const std::byte* from,
                                int64_t stride, int64_t bytes, int64_t columns,
                                TinyFinder<Words>& tiny) {
  __m512i x[kLanes];
#pragma GCC unroll 16
  for (int j = 0; j < kLanes; ++j, from += stride) {
    __builtin_prefetch(from + kLanes * stride, 0, 2);
    x[j] = LoadFirst(from, j < columns ? bytes : 0);
  }
  Transpose(x);
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) {
    if (i * kWord < bytes)
      StorePacked<Words>(to + i * kWidth * kWord, x[i], tiny);
  }
}

template <typename Words>
TP_WORDS bool PackColumns(std::byte* out, const std::byte* b, int64_t b_stride,
                          int64_t depth, int64_t columns) {
  const int64_t bytes = depth * Words::kSize;
  const int64_t stride = b_stride * Words::kSize;
  const int64_t words = (bytes + kWord - 1) / kWord;
  TinyFinder<Words> tiny;
  for (int64_t column = 0; column < columns; column += kLanes) {
    for (int64_t at = 0; at < bytes; at += kBytes) {
      std::byte* to = PlaceOf(out, words, at / kWord, column);
      const std::byte* from = b + column * stride + at;
      if (at + kBytes <= bytes && column + kLanes <= columns) {
        PackSquare<Words>(to, from, stride, kBytes, kLanes, tiny);  // No masks.
      } else {
        PackSquare<Words>(to, from, stride, bytes - at, columns - column, tiny);
      }
    }
  }
  return tiny.Found();
}

template <typename Words>
TP_WORDS void Add(std::byte* c, int64_t c_stride, Addend other, int64_t rows,
                  int64_t columns) {
  const int64_t bytes = columns * kWord;
  for (int64_t row = 0; row < rows; ++row) {
    std::byte* sums = c + row * c_stride * kWord;
    const std::byte* x = other.data + row * other.stride * kWord;
    for (int64_t i = 0; i < bytes; i += kBytes) {
      using Sums = typename Words::Sums;
      const Sums sum = Sums(LoadFirst(sums + i, bytes - i)) +
                       Sums(LoadFirst(x + i, bytes - i));
      _mm512_mask_storeu_epi8(sums + i, First(bytes - i), __m512i(sum));
    }
  }
}

template <typename Words, int kRows = kTileRows, int kMost = kVectors>
constexpr GemmLoops kGemmLoops = {.size = kWord,
                                  .panel_width = kWidth,
                                  .outer = Outer<Words, kRows, kMost>,
                                  .add = Add<Words>,
                                  .packed = Packed<Words, kRows, kMost>,
                                  .packed_rows = kRows};

template <typename Words>
constexpr WordLoops kWordLoops = {
    .fast = &kGemmLoops<Words>,
    .narrow = &kGemmLoops<Words, 2 * kTileRows, 1>,
    .careful = TinyFinder<Words>::kLooks ? &kGemmLoops<CarefulWords> : nullptr,
    .prepare = Prepare<Words>,
    .inspect = Words::kFlip == 0 ? Inspect<Words> : nullptr,
    .pack_rows = PackRows<Words>,
    .pack_columns = PackColumns<Words>};

}  // namespace

void InstallWordGemm(Loops& loops) {
  if (!__builtin_cpu_supports("avx512vnni")) return;
  loops.words.Set("matmul", kDtypeOf<int8_t>, &kWordLoops<ByteWords<true>>);
  loops.words.Set("matmul", kDtypeOf<uint8_t>, &kWordLoops<ByteWords<false>>);
  // It has been timed only on AMD's processors, where it is twice as fast as
  // two multiply-adds.
  if (__builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd")) {
    loops.words.Set("matmul", kBfloat16, &kWordLoops<Bfloat16Words>);
  }
}

}  // namespace tp::cpu

#endif  // __x86_64__
