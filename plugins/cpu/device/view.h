// Strided memory as a sequence of elements in row-major order.

#ifndef TENSORPLUG_PLUGINS_CPU_DEVICE_VIEW_H_
#define TENSORPLUG_PLUGINS_CPU_DEVICE_VIEW_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "plugins/cpu/simd/loops.h"
#include "tensorplug/handles.hpp"

namespace tp::cpu {

// Room for a run of elements on its way to or from a loop. A kernel's few tiles
// stay in the first-level cache.
inline constexpr int64_t kTileBytes = 4096;
struct alignas(64) Tile : std::array<std::byte, kTileBytes> {};

// Room for one element of any dtype.
struct alignas(16) Scalar : std::array<std::byte, 16> {};

constexpr int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t RoundUp(int64_t a, int64_t b) { return DivideUp(a, b) * b; }

// The number of elements in a shape.
inline int64_t CountOf(Ints shape) {
  int64_t count = 1;
  for (const int64_t length : shape) count *= length;
  return count;
}

// Whether loops can read elements of `size` bytes at `data`.
inline bool IsAligned(const void* data, int64_t size) {
  return (reinterpret_cast<uintptr_t>(data) & (size - 1)) == 0;
}

// Copies `count` elements of `size` bytes, at any alignment, between places
// that do not overlap. Strides are in bytes.
void CopyRun(std::byte* out, int64_t out_stride, const std::byte* in,
             int64_t in_stride, int64_t count, int64_t size);

// As a TransposeLoop, for elements of any size.
void Transpose(const Loops& loops, std::byte* out, int64_t out_stride,
               const std::byte* in, int64_t in_stride, int64_t rows,
               int64_t columns, int64_t size);

// Copies a matrix to dense rows, by the fastest way for its strides. They are
// in bytes.
void CopyToRows(const Loops& loops, std::byte* out, int64_t out_stride,
                const std::byte* in, int64_t row_stride, int64_t column_stride,
                int64_t rows, int64_t columns, int64_t size);

// Strided memory, whose elements are numbered in row-major order. A kernel
// takes a range of those numbers, calls Read to get them as the dense run that
// an inner loop needs, and calls Scatter to write a run back. So it handles any
// strides, broadcasts and misalignment without knowing of them.
//
// Axes of length 1 are dropped and neighbours are merged where their strides
// allow, so a dense tensor of any rank has one axis. A view does not own its
// memory, allocates nothing and cannot fail.
class View {
 public:
  struct Axis {
    int64_t length;
    int64_t stride;  // In bytes.
  };

  // One element; Append gives it axes.
  View(std::byte* data, int64_t size) : data_(data), size_(size) {
    axes_[0] = {1, size};
  }
  // Dense elements.
  View(std::byte* data, int64_t size, int64_t count) : View(data, size) {
    Append(count, 1);
  }
  explicit View(const TpTensor& tensor) : View(tensor, ShapeOf(tensor)) {}
  // A tensor broadcast to `shape`.
  View(const TpTensor& tensor, Ints shape);

  // Adds a last axis, with a stride in elements.
  void Append(int64_t length, int64_t stride);
  void AppendAxis(const TpTensor& tensor, int64_t axis) {
    Append(tensor.shape[axis], tensor.strides[axis]);
  }
  // Removes the last axis and returns it.
  Axis PopAxis();
  // Moves element 0 to `data`.
  void Rebase(std::byte* data) { data_ = data; }

  std::byte* data() const { return data_; }
  int64_t size() const { return size_; }
  int64_t count() const { return count_; }
  int rank() const { return rank_; }
  const Axis& axis(int i) const { return axes_[i]; }
  const Axis& last() const { return axes_[rank_ - 1]; }
  bool has_dense_rows() const { return last().stride == size_; }
  bool is_dense() const { return rank_ == 1 && has_dense_rows(); }
  bool is_constant() const {
    return count_ == 1 || (rank_ == 1 && last().stride == 0);
  }

  // These two may report an overlap where there is none, but never miss one.
  bool Overlaps(const View& other) const;
  bool OverlapsItself() const;

  std::byte* Address(int64_t index) const {
    int64_t offset = 0;
    for (int axis = rank_ - 1; axis > 0; --axis) {
      offset += index % axes_[axis].length * axes_[axis].stride;
      index /= axes_[axis].length;
    }
    return data_ + offset + index * axes_[0].stride;
  }

  // Copy elements [begin, begin + count) to and from dense memory.
  void Gather(int64_t begin, int64_t count, std::byte* out) const;
  void Scatter(int64_t begin, int64_t count, const std::byte* in) const;

  // Whether elements [begin, begin + count) are dense and aligned, so that a
  // loop can read them in place.
  bool IsRun(int64_t begin, int64_t count) const {
    return has_dense_rows() && IsAligned(data_, size_) &&
           (rank_ == 1 || begin % last().length + count <= last().length);
  }

  // Gives elements [begin, begin + count) as a loop needs them: where they are
  // if possible, and otherwise in `buffer`. With `widen`, they pass through
  // that loop into `buffer`.
  const std::byte* Read(int64_t begin, int64_t count, std::byte* buffer,
                        MapLoop widen = nullptr) const {
    const bool in_place = IsRun(begin, count);
    if (widen != nullptr) {
      Widen(begin, count, buffer, widen, in_place);
    } else if (in_place) {
      return Address(begin);
    } else {
      Gather(begin, count, buffer);
    }
    return buffer;
  }

 private:
  // Calls visit(address, done, rows, columns) on each rectangle of the last two
  // axes in the range.
  template <typename Visit>
  void ForEachPlane(int64_t begin, int64_t count, const Visit& visit) const;
  void Widen(int64_t begin, int64_t count, std::byte* out, MapLoop widen,
             bool in_place) const;

  std::byte* data_;
  int64_t size_;
  int64_t count_ = 1;
  int rank_ = 1;
  std::array<Axis, TP_MAX_RANK> axes_;  // Only the first rank_ are set.
};

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_DEVICE_VIEW_H_
