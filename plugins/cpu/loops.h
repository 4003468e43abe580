// The innermost loops: all the code that knows an element's type or an
// instruction set. They see dense, aligned runs of elements on one thread.
// Strides, broadcasting, threads and memory are the kernels' business.

#ifndef PLUGINS_CPU_LOOPS_H_
#define PLUGINS_CPU_LOOPS_H_

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "tensorplug/handles.hpp"

namespace tp::cpu {

inline constexpr DLDataType kFloat32 = kDtypeOf<float>;

constexpr int64_t SizeOf(DLDataType dtype) { return dtype.bits / 8; }

// The dtype that arithmetic on `dtype` is done in.
constexpr DLDataType ComputeDtype(DLDataType dtype) {
  return dtype == kFloat16 || dtype == kBfloat16 ? kFloat32 : dtype;
}

// out[i] = f(in[0][i], in[1][i], ...). `out` may be one of the inputs.
using MapLoop = void (*)(void* out, const void* const* in, int64_t count);

// Combines one or more elements into *out.
using FoldLoop = void (*)(void* out, const void* in, int64_t count);

// Moves the first extreme element to *best if it beats what is there, and
// returns its position, or -1.
using SearchLoop = int64_t (*)(void* best, const void* in, int64_t count);

// out[j][i] = in[i][j], at any alignment. Strides are in bytes.
using TransposeLoop = void (*)(std::byte* out, int64_t out_stride,
                               const std::byte* in, int64_t in_stride,
                               int64_t rows, int64_t columns);

// c = a b, or c += a b, for a few rows. Strides are in elements.
struct Strip {
  const void* a;  // Its rows are dense.
  int64_t a_stride;
  const void* b;
  int64_t b_stride;
  void* c;  // Its rows are dense.
  int64_t c_stride;
  int64_t rows;       // At most kStripRows.
  int64_t next_rows;  // Those after them in `a` that are worth prefetching.
  int64_t depth;
  int64_t columns;
  bool accumulate;
  // Memory that is worth prefetching, if any: so many bytes for each step in
  // depth of the first panel.
  const std::byte* ahead;
  int64_t ahead_step;
};
inline constexpr int64_t kStripRows = 6;

struct ProductLoops {
  using Loop = void (*)(const Strip& strip);

  int64_t panel_width;
  // `b` is a series of dense depth x panel_width panels, the last one padded.
  Loop packed;

  // The rest are optional. This one makes the panels from dense rows.
  void (*pack)(void* out, const void* b, int64_t b_stride, int64_t depth,
               int64_t columns);
  // For one row, where packing would cost more than the product:
  // `b` has dense rows, or dense columns, that are b_stride apart.
  Loop by_rows;
  Loop by_columns;
  // For any number of rows and a `b` of dense rows that is too small to pack.
  Loop unpacked;
};

struct GemmLoops;  // In gemm_loops.h.

// The rows of model ops, in float32. `out` may be `in`.
struct RowLoops {
  void (*softmax)(float* out, const float* in, int64_t count);
  // Scales the scores and takes the softmax of those that `mask` allows. The
  // rest become zero. A null mask allows all.
  void (*attend)(float* scores, const uint8_t* mask, int64_t count,
                 float scale);
  void (*layer_norm)(float* out, const float* in, const float* weight,
                     const float* bias, int64_t count, float eps);
  // The softmax of each column of rows that are `stride` apart on both sides.
  void (*softmax_columns)(float* out, const float* in, int64_t stride,
                          int64_t rows, int64_t columns);
};

// Loops by name and dtype. Searched when a kernel is made, never as it runs.
template <typename Loop>
class LoopTable {
 public:
  // Overrides any earlier entry.
  [[gnu::noinline]] void Set(std::string_view name, DLDataType dtype,
                             Loop loop) {
    entries_.push_back({name, dtype, loop});
  }

  // Null if there is none.
  Loop Find(std::string_view name, DLDataType dtype) const {
    for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry) {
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
  std::vector<Entry> entries_;
};

// The name of the map loops that convert to `dtype`.
inline std::string_view CastTo(DLDataType dtype) {
  const char* name = api->dtype_name(dtype);
  return name != nullptr ? name : "unknown dtype";
}

// The loops of one instruction set.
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

  LoopTable<MapLoop> map;
  LoopTable<FoldLoop> fold;  // Named for the map loop that they repeat.
  LoopTable<SearchLoop> search;
  LoopTable<ProductLoops> product;
  LoopTable<const GemmLoops*> gemm;
  RowLoops rows{};                      // Null in scalar code.
  TransposeLoop transpose32 = nullptr;  // Likewise. For 4-byte elements.
};

// Plain C++ and libm, for every op and dtype that the device computes.
Loops ScalarLoops();
void SetScalarProducts(Loops& loops);  // The part of them for matmul.

struct InstructionSet {
  const char* name;
  // Replaces those scalar loops that it can speed up.
  void (*install)(Loops& loops);
};

// The ones that this machine runs, best first.
std::vector<InstructionSet> InstructionSets();

}  // namespace tp::cpu

#endif  // PLUGINS_CPU_LOOPS_H_
