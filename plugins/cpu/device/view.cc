#include "plugins/cpu/device/view.h"

#include <bit>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "plugins/cpu/device/allocator.h"

namespace tp::cpu {
namespace {

// Runs of up to so many bytes cost less than a call of memcpy does.
constexpr int64_t kShortRun = 256;

// A rectangle of elements. Strides are in bytes.
template <typename Byte>
struct Plane {
  Byte* data;
  int64_t row_stride;
  int64_t column_stride;
};
using InPlane = Plane<const std::byte>;
using OutPlane = Plane<std::byte>;

template <int64_t kSize>
void CopyElements(OutPlane out, InPlane in, int64_t rows, int64_t columns) {
  for (; rows > 0; --rows) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < columns; ++i) {
      std::memcpy(out.data + i * out.column_stride,
                  in.data + i * in.column_stride, kSize);
    }
    out.data += out.row_stride;
    in.data += in.row_stride;
  }
}

// Writes dense rows in pieces of kPiece bytes, of which the last may overlap
// the others. They repeat an element of kRepeated bytes, unless that is 0.
template <int64_t kRepeated, int64_t kPiece = 64>
void WriteRows(OutPlane out, InPlane in, int64_t rows, int64_t bytes) {
  if constexpr (kPiece > std::max<int64_t>(kRepeated, 1)) {
    if (bytes < kPiece) {
      return WriteRows<kRepeated, kPiece / 2>(out, in, rows, bytes);
    }
  }
  for (; rows > 0; --rows) {
    std::array<std::byte, std::max<int64_t>(kRepeated, 1)> element;
    std::memcpy(element.data(), in.data, element.size());
    const auto write = [&](int64_t at) {
      if constexpr (kRepeated == 0) {
        std::memcpy(out.data + at, in.data + at, kPiece);
      } else {
        for (int64_t i = 0; i < kPiece; i += kRepeated) {
          std::memcpy(out.data + at + i, element.data(), kRepeated);
        }
      }
    };
    write(0);
    if constexpr (kPiece == 64) {
      for (int64_t at = kPiece; at < bytes - kPiece; at += kPiece) write(at);
    }
    write(bytes - kPiece);
    out.data += out.row_stride;
    in.data += in.row_stride;
  }
}

template <int64_t kSize>
void CopyPlaneOf(OutPlane out, InPlane in, int64_t rows, int64_t columns) {
  const int64_t bytes = columns * kSize;
  const bool dense = out.column_stride == kSize;
  if (dense && in.column_stride == 0) {
    WriteRows<kSize>(out, in, rows, bytes);
  } else if (!dense || in.column_stride != kSize) {
    CopyElements<kSize>(out, in, rows, columns);
  } else if (bytes <= kShortRun) {
    WriteRows<0>(out, in, rows, bytes);
  } else {
    for (int64_t row = 0; row < rows; ++row) {
      std::memcpy(out.data + row * out.row_stride,
                  in.data + row * in.row_stride, bytes);
    }
  }
}

// Writes in row-major order, so the last of coinciding elements wins.
void CopyPlane(OutPlane out, InPlane in, int64_t rows, int64_t columns,
               int64_t size) {
  static constexpr std::array kBySize = {CopyPlaneOf<1>, CopyPlaneOf<2>,
                                         CopyPlaneOf<4>, CopyPlaneOf<8>,
                                         CopyPlaneOf<16>};
  kBySize[std::countr_zero<uint64_t>(size)](out, in, rows, columns);
}

}  // namespace

void CopyRun(std::byte* out, int64_t out_stride, const std::byte* in,
             int64_t in_stride, int64_t count, int64_t size) {
  if (count == 0) return;
  CopyPlane({out, 0, out_stride}, {in, 0, in_stride}, 1, count, size);
}

void Transpose(const Loops& loops, std::byte* out, int64_t out_stride,
               const std::byte* in, int64_t in_stride, int64_t rows,
               int64_t columns, int64_t size) {
  if (const auto loop = loops.transpose[std::countr_zero<uint64_t>(size)]) {
    return loop(out, out_stride, in, in_stride, rows, columns);
  }
  // NOLINTNEXTLINE(readability-suspicious-call-argument): it transposes.
  CopyPlane({out, out_stride, size}, {in, size, in_stride}, columns, rows,
            size);
}

void CopyToRows(const Loops& loops, std::byte* out, int64_t out_stride,
                const std::byte* in, int64_t row_stride, int64_t column_stride,
                int64_t rows, int64_t columns, int64_t size) {
  if (std::abs(row_stride) != size || column_stride == size) {
    return CopyPlane({out, out_stride, size}, {in, row_stride, column_stride},
                     rows, columns, size);
  }
  if (row_stride < 0) {  // Starts at the last row instead.
    in += (rows - 1) * row_stride;
    out += (rows - 1) * out_stride;
    out_stride = -out_stride;
  }
  // NOLINTNEXTLINE(readability-suspicious-call-argument): it transposes.
  Transpose(loops, out, out_stride, in, column_stride, columns, rows, size);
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
  // No elements coincide if each stride steps over all that the shorter strides
  // span.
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
void View::ForEachPlane(int64_t begin, int64_t count,
                        const Visit& visit) const {
  if (count == 0) return;
  if (rank_ == 1) return visit(Address(begin), 0, 1, count);
  const int64_t length = last().length;
  const int64_t rows = axes_[rank_ - 2].length;
  for (int64_t done = 0; done < count;) {
    const int64_t first = begin + done;
    const int64_t columns = std::min(length - first % length, count - done);
    const int64_t whole =
        columns < length
            ? 1
            : std::min(rows - first / length % rows, (count - done) / length);
    visit(Address(first), done, whole, columns);
    done += whole * columns;
  }
}

void View::Gather(int64_t begin, int64_t count, std::byte* out) const {
  if (is_dense() && count > 0) {
    std::memcpy(out, data_ + begin * size_, count * size_);
    return;
  }
  const int64_t row_stride = axes_[std::max(rank_ - 2, 0)].stride;
  const auto visit = [&](std::byte* plane, int64_t done, int64_t rows,
                         int64_t columns) {
    CopyPlane({out + done * size_, columns * size_, size_},
              {plane, row_stride, last().stride}, rows, columns, size_);
  };
  ForEachPlane(begin, count, visit);
}

void View::Scatter(int64_t begin, int64_t count, const std::byte* in) const {
  const int64_t row_stride = axes_[std::max(rank_ - 2, 0)].stride;
  const auto visit = [&](std::byte* plane, int64_t done, int64_t rows,
                         int64_t columns) {
    CopyPlane({plane, row_stride, last().stride},
              {in + done * size_, columns * size_, size_}, rows, columns,
              size_);
  };
  ForEachPlane(begin, count, visit);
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
