// The innermost loops: all the code that knows an element's type or an
// instruction set. They see dense, aligned runs of elements on one thread.
// Strides, broadcasting, threads and memory are the kernels' business.

#ifndef TENSORPLUG_PLUGINS_CPU_SIMD_LOOPS_H_
#define TENSORPLUG_PLUGINS_CPU_SIMD_LOOPS_H_

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "plugins/cpu/simd/window_loops.h"
#include "tensorplug/handles.hpp"

namespace tp::cpu {

inline constexpr DLDataType kFloat32 = kDtypeOf<float>;
inline constexpr DLDataType kComplex64 = {kDLComplex, 64, 1};
inline constexpr DLDataType kComplex128 = {kDLComplex, 128, 1};

constexpr int64_t SizeOf(DLDataType dtype) { return dtype.bits / 8; }

// The dtype that arithmetic on `dtype` is done in. It differs only for float16
// and bfloat16, which comments here call halves.
constexpr DLDataType ComputeDtype(DLDataType dtype) {
  return dtype == kFloat16 || dtype == kBfloat16 ? kFloat32 : dtype;
}

// out[i] = f(in[0][i], in[1][i], ...). `out` may be one of the inputs.
using MapLoop = void (*)(void* out, const void* const* in, int64_t count);

// A loop that passes over its inputs more than once takes so many at a time.
inline constexpr int64_t kBlockLength = 256;

// Combines one or more elements into *out.
using FoldLoop = void (*)(void* out, const void* in, int64_t count);

// Folds each of `rows` runs that are `stride` bytes apart into out[row].
using FoldRowsLoop = void (*)(void* out, const std::byte* in, int64_t stride,
                              int64_t rows, int64_t count);

// Sets *out to the sum of a[i] b[i], in the compute dtype. `count` is at least
// kMinDotLength.
using DotLoop = void (*)(void* out, const void* a, const void* b,
                         int64_t count);
inline constexpr int64_t kMinDotLength = 32;

// How many inputs the loops of Loops::merge take.
inline constexpr int64_t kMergeInputs = 8;

// Moves the first extreme element to *best if it beats what is there, and
// returns its position, or -1.
using SearchLoop = int64_t (*)(void* best, const void* in, int64_t count);

// For each i where in[i] beats best[i], sets best[i] to in[i] and where[i] to
// `row`.
using TrackLoop = void (*)(void* best, int32_t* where, const void* in,
                           int32_t row, int64_t count);

// A memcpy whose stores bypass the caches. The thread must call
// hwy::FlushStream() before another reads them.
using StreamLoop = void (*)(std::byte* out, const std::byte* in, int64_t bytes);

// out[j][i] = in[i][j], at any alignment. Strides are in bytes.
using TransposeLoop = void (*)(std::byte* out, int64_t out_stride,
                               const std::byte* in, int64_t in_stride,
                               int64_t rows, int64_t columns);

struct FourierLoops;  // In fourier_loops.h.
struct GemmLoops;     // In gemm_loops.h.
struct IntegerLoops;  // In unpacking_loops.h, as are the next two.
struct HalfLoops;
struct QuantizedLoops;
struct WordLoops;  // In word_loops.h.

// For one row of attention's scores, in place.
struct AttentionLoops {
  // Turns scores into weights: scales them, adds the bias, and takes the
  // softmax of those that the mask allows. The rest become zero, as do all if
  // none is above -inf. The bias and the mask may be null.
  void (*attend)(void* scores, const void* bias, const uint8_t* mask,
                 int64_t count, double scale);
  // Turns the cotangent of those weights into that of the scores.
  void (*backward)(void* cotangent, const void* weights, int64_t count,
                   double scale);
};

// Softmax or its logarithm. `out` may be `in`.
struct SoftmaxLoops {
  static constexpr int64_t kPanelBytes = 128;

  // Of each row of a dense matrix, whose rows have `count` elements.
  void (*rows)(void* out, const void* in, int64_t rows, int64_t count);
  // Of each column of rows of kPanelBytes. Strides are in bytes. `room` holds a
  // dense panel, and may be either of the others.
  void (*panel)(std::byte* out, int64_t out_stride, const std::byte* in,
                int64_t in_stride, int64_t rows, std::byte* room);
};

struct NormLoops {
  SoftmaxLoops softmax;
  SoftmaxLoops log_softmax;
  // On a matrix as above. It is RMS norm unless the rows are `centered` on
  // their means.
  void (*layer_norm)(void* out, const void* in, int64_t rows, int64_t count,
                     const void* weight, const void* bias, double eps,
                     bool centered);
};

// Sorts several lines at once, as the columns of a panel: a dense matrix whose
// rows are aligned vectors.
struct SortLoops {
  // The rows that a panel needs room for.
  static constexpr int64_t RowsFor(int64_t length) {
    return std::bit_ceil<uint64_t>(std::max<int64_t>(length, 16));
  }

  int64_t lanes;  // The columns of a panel.
  // Returns false, with the panel spoiled, if it holds a NaN or -0. Those
  // compare equal to elements with other bits, so the result would show that
  // this sort is not stable.
  bool (*sort)(std::byte* panel, int64_t length, bool descending);
};

// Loops by name and dtype. Searched when a kernel is made, never as it runs.
template <typename Loop>
class LoopTable {
 public:
  // Overrides any earlier entry.
  [[gnu::noinline]] void Set(std::string_view name, DLDataType dtype,
                             Loop loop) {
    buckets_[BucketOf(name, dtype)].push_back({name, dtype, loop});
  }

  // Null if there is none.
  Loop Find(std::string_view name, DLDataType dtype) const {
    const std::vector<Entry>& bucket = buckets_[BucketOf(name, dtype)];
    for (auto entry = bucket.rbegin(); entry != bucket.rend(); ++entry) {
      if (entry->dtype == dtype && entry->name == name) return entry->loop;
    }
    return {};
  }

 private:
  struct Entry {
    std::string_view name;
    DLDataType dtype;
    Loop loop;
  };

  static constexpr size_t kBuckets = 61;
  static size_t BucketOf(std::string_view name, DLDataType dtype) {
    return (name.size() * 13 + size_t{dtype.code} * 5 + dtype.bits) % kBuckets;
  }

  std::array<std::vector<Entry>, kBuckets> buckets_;
};

// The name of the map loops that convert to `dtype`.
inline std::string_view CastTo(DLDataType dtype) {
  const char* name = api->dtype_name(dtype);
  return name != nullptr ? name : "unknown dtype";
}

// All the inner loops of a device. It starts as ScalarLoops(), and an
// InstructionSet then replaces those that it has faster forms of. After that it
// never changes.
struct Loops {
  MapLoop Cast(DLDataType from, DLDataType to) const {
    return map.Find(CastTo(to), from);
  }
  // Null if `dtype` is computed as it is.
  MapLoop Widen(DLDataType dtype) const {
    return ComputeDtype(dtype) == dtype ? nullptr : Cast(dtype, kFloat32);
  }
  MapLoop Narrow(DLDataType dtype) const {
    return ComputeDtype(dtype) == dtype ? nullptr : Cast(kFloat32, dtype);
  }

  // By an op's name, by CastTo(dtype), or by one of these:
  //
  //   "streamed NAME"  writes past the caches, from the start of a cache line
  //   "direct NAME"    takes and gives bfloat16, and computes in float32
  //   "round to odd"   to float32, as the first half of a cast (see RoundToOdd)
  //   "spread"         repeats one element
  //   "count", "draw"  take one EvenSteps or one Draw for their input
  LoopTable<MapLoop> map;
  LoopTable<FoldLoop> fold;  // By the name of the op that combines two.
  LoopTable<SearchLoop> search;
  LoopTable<const GemmLoops*> gemm;
  LoopTable<WindowLoop> window;

  // The loops below are optional: scalar code has none of them, and vector code
  // has them only for some dtypes.
  LoopTable<FoldRowsLoop> fold_rows;
  LoopTable<MapLoop> merge;  // Combines kMergeInputs inputs, as `map` does two.
  LoopTable<TrackLoop> track;
  LoopTable<DotLoop> dot;
  LoopTable<SortLoops> sort;
  LoopTable<const FourierLoops*> fourier;
  LoopTable<NormLoops> norm;
  LoopTable<AttentionLoops> attention;
  LoopTable<const IntegerLoops*> integers;
  LoopTable<const HalfLoops*> halves;
  LoopTable<const WordLoops*> words;
  const QuantizedLoops* quantized4 = nullptr;  // By the bits of a weight.
  const QuantizedLoops* quantized8 = nullptr;
  std::array<TransposeLoop, 5> transpose{};  // By log2 of the element size.
  StreamLoop stream = nullptr;
};

// Plain C++ and libm, for every op and dtype that the device computes.
Loops ScalarLoops();
void SetScalarProducts(Loops& loops);  // Adds those of matmul.
void SetScalarWindows(Loops& loops);   // Of convolution and pooling.

struct InstructionSet {
  const char* name;
  // Replaces those scalar loops that it can speed up.
  void (*install)(Loops& loops);
};

// The instruction sets that this machine runs, best first.
std::vector<InstructionSet> InstructionSets();

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_SIMD_LOOPS_H_
