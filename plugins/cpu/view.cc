#include "plugins/cpu/view.h"

#include <cstdlib>
#include <cstring>
#include <utility>

#include "plugins/cpu/allocator.h"

namespace tp::cpu {
namespace {

template <int64_t kSize>
void CopyElements(std::byte* __restrict out, int64_t out_stride,
                  const std::byte* __restrict in, int64_t in_stride,
                  int64_t count) {
  if (in_stride == 0 && out_stride == kSize) {  // Apart, so that it vectorises.
    for (int64_t i = 0; i < count; ++i) std::memcpy(out + i * kSize, in, kSize);
    return;
  }
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(out + i * out_stride, in + i * in_stride, kSize);
  }
}

}  // namespace

void CopyRun(std::byte* out, int64_t out_stride, const std::byte* in,
             int64_t in_stride, int64_t count, int64_t size) {
  if (out_stride == size && in_stride == size && count > 4) {
    std::memcpy(out, in, count * size);
    return;
  }
  switch (size) {
    case 1:
      return CopyElements<1>(out, out_stride, in, in_stride, count);
    case 2:
      return CopyElements<2>(out, out_stride, in, in_stride, count);
    case 4:
      return CopyElements<4>(out, out_stride, in, in_stride, count);
    case 8:
      return CopyElements<8>(out, out_stride, in, in_stride, count);
    default:
      return CopyElements<16>(out, out_stride, in, in_stride, count);
  }
}

View::View(const TpTensor& tensor, Ints shape)
    : View(DataOf(tensor), SizeOf(tensor.dtype)) {
  int64_t axis = tensor.rank - std::ssize(shape);
  for (const int64_t length : shape) {
    const bool repeats = axis < 0 || tensor.shape[axis] == 1;
    Append(length, repeats ? 0 : tensor.strides[axis]);
    ++axis;
  }
}

void View::Append(int64_t length, int64_t stride) {
  if (length == 1 || count_ == 0) return;
  if (length == 0) {
    axes_[0] = {0, size_};
    rank_ = 1;
    count_ = 0;
    return;
  }
  stride *= size_;
  Axis& previous = axes_[rank_ - 1];
  if (count_ == 1 || previous.stride == length * stride) {
    previous = {previous.length * length, stride};
  } else {
    axes_[rank_++] = {length, stride};
  }
  count_ *= length;
}

View::Axis View::PopAxis() {
  if (rank_ > 1) {
    count_ /= last().length;
    return axes_[--rank_];
  }
  count_ = 1;
  return std::exchange(axes_[0], {1, size_});
}

bool View::Overlaps(const View& other) const {
  const auto bounds = [](const View& view) {
    auto low = reinterpret_cast<intptr_t>(view.data_);
    intptr_t high = low + view.size_;
    for (int i = 0; i < view.rank_; ++i) {
      const auto [length, stride] = view.axes_[i];
      (stride < 0 ? low : high) += (length - 1) * stride;
    }
    return std::pair(low, high);
  };
  const auto [low, high] = bounds(*this);
  const auto [other_low, other_high] = bounds(other);
  return low < other_high && other_low < high;
}

bool View::OverlapsItself() const {
  // It cannot if each stride steps over all that the shorter strides span.
  for (int i = 0; i < rank_; ++i) {
    const int64_t step = std::abs(axes_[i].stride);
    int64_t span = size_;
    for (int j = 0; j < rank_; ++j) {
      const int64_t other = std::abs(axes_[j].stride);
      if (j != i && other <= step) span += (axes_[j].length - 1) * other;
    }
    if (step < span) return true;
  }
  return false;
}

template <typename Visit>
void View::ForEachRun(int64_t begin, int64_t count, const Visit& visit) const {
  if (count == 0) return;
  if (rank_ == 1) return visit(Address(begin), 0, count);
  const auto [length, stride] = last();
  const Axis& rows = axes_[rank_ - 2];
  int64_t column = begin % length;
  // Only a step past the last two axes needs Address, and its divisions.
  for (int64_t done = 0; done < count;) {
    const int64_t first = begin + done - column;
    std::byte* plane = Address(first);
    const int64_t rows_left = rows.length - first / length % rows.length;
    for (int64_t row = 0; row < rows_left && done < count; ++row) {
      const int64_t run = std::min(length - column, count - done);
      visit(plane + row * rows.stride + column * stride, done, run);
      done += run;
      column = 0;
    }
  }
}

void View::Gather(int64_t begin, int64_t count, std::byte* out) const {
  ForEachRun(begin, count, [&](std::byte* run, int64_t done, int64_t length) {
    CopyRun(out + done * size_, size_, run, last().stride, length, size_);
  });
}

void View::Scatter(int64_t begin, int64_t count, const std::byte* in) const {
  ForEachRun(begin, count, [&](std::byte* run, int64_t done, int64_t length) {
    CopyRun(run, last().stride, in + done * size_, size_, length, size_);
  });
}

void View::Widen(int64_t begin, int64_t count, std::byte* out, MapLoop widen,
                 bool in_place) const {
  Tile tile;
  const int64_t step = in_place ? count : kTileBytes / size_;
  for (int64_t done = 0; done < count; done += step) {
    const int64_t length = std::min(step, count - done);
    const void* narrow = Read(begin + done, length, tile.data());
    widen(out + done * SizeOf(kFloat32), &narrow, length);
  }
}

}  // namespace tp::cpu
