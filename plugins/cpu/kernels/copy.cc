// empty, copy, bitcast, assign and concat.

#include "plugins/cpu/kernels/copy.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <exception>
#include <optional>
#include <span>

#include "hwy/cache_control.h"

namespace tp::cpu {
namespace {

void CopyBytes(StreamLoop stream, std::byte* out, const std::byte* in,
               int64_t bytes) {
  if (stream != nullptr) return stream(out, in, bytes);
  std::memcpy(out, in, bytes);
}

int64_t PowerOfTwoFrom(int64_t least) {
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(least));
}

// The axis other than the last along which elements are dense, or -1.
int DenseAxisOf(const View& view) {
  if (view.has_dense_rows() || view.last().stride == 0) return -1;
  for (int i = view.rank() - 2; i >= 0; --i) {
    if (view.axis(i).stride == view.size()) return i;
  }
  return -1;
}

// Copies a view that IsTransposed to dense memory, in blocks whose cache lines
// are read and written in full.
class Transposer {
 public:
  Transposer(const Launch& launch, const View& from, std::byte* out)
      : launch_(launch),
        size_(from.size()),
        stream_(launch.StreamFor(from.count() * size_)),
        sources_(from.data(), size_),
        targets_(out, size_),
        in_stride_(from.last().stride),
        columns_(from.last().length) {
    const int dense = DenseAxisOf(from);
    int64_t step = from.count();
    for (int i = 0; i < from.rank() - 1; ++i) {
      const auto [length, stride] = from.axis(i);
      step /= length;
      if (i == dense) {
        rows_ = length;
        out_stride_ = step * size_;
      } else {
        sources_.Append(length, stride / size_);
        targets_.Append(length, step);
      }
    }
    if (columns_ * size_ < kStreamedRun) stream_ = nullptr;
    // Memory moves faster in longer runs, and skinny blocks can afford them.
    const int64_t area = (stream_ != nullptr ? 128 << 10 : 16 << 10) / size_;
    width_ = std::min(columns_, stream_ != nullptr ? kStreamedRun / size_ : 64);
    height_ = std::min(rows_, area / PowerOfTwoFrom(width_));
    width_ = std::min(columns_, area / PowerOfTwoFrom(height_));
  }

  void Run() const {
    const int64_t down = DivideUp(rows_, height_);
    const int64_t blocks = down * DivideUp(columns_, width_);
    // Rows that far apart would evict one another before they are complete.
    const bool wants_buffer =
        stream_ != nullptr || (out_stride_ % 1024 == 0 && height_ > 8);
    const int64_t pitch = width_ * size_ + Allocator::kAlignment;
    const auto body = [&](int64_t task, int64_t end) {
      std::optional<Scratch> scratch;
      std::byte* buffer = nullptr;
      try {
        if (wants_buffer) {
          buffer = scratch.emplace(launch_.allocator, height_, pitch).data();
        }
      } catch (const std::exception&) {
        // A copy must not fail, and without the buffer it is only slower.
        buffer = nullptr;
      }
      const bool buffered = buffer != nullptr;
      for (; task < end; ++task) {
        const int64_t row = task % blocks % down * height_;
        const int64_t column = task % blocks / down * width_;
        const int64_t rows = std::min(height_, rows_ - row);
        const int64_t columns = std::min(width_, columns_ - column);
        const std::byte* in =
            sources_.Address(task / blocks) + row * size_ + column * in_stride_;
        std::byte* out = targets_.Address(task / blocks) + row * out_stride_ +
                         column * size_;
        Transpose(launch_.loops, buffered ? buffer : out,
                  buffered ? pitch : out_stride_, in, in_stride_, columns, rows,
                  size_);
        for (int64_t i = 0; buffered && i < rows; ++i) {
          CopyBytes(stream_, out + i * out_stride_, buffer + i * pitch,
                    columns * size_);
        }
      }
      if (stream_ != nullptr) hwy::FlushStream();
    };
    launch_.For(sources_.count() * blocks, GrainFor(height_ * width_), body);
  }

 private:
  static constexpr int64_t kStreamedRun = 512;  // In bytes.

  const Launch& launch_;
  int64_t size_;
  StreamLoop stream_;
  // Where each matrix starts.
  View sources_;
  View targets_;
  // Between the input's columns and the result's rows, in bytes.
  int64_t in_stride_;
  int64_t out_stride_ = 0;
  // Of a matrix of the result, and of a block of that.
  int64_t rows_ = 0;
  int64_t columns_;
  int64_t height_;
  int64_t width_;
};

void Empty(const Launch& launch, const TpCall& call) {
  launch.Allocate(*call.results[0]);
}

void Assign(const Launch& launch, const TpCall& call) {
  const TpTensor& value = *call.inputs[1];
  const Ints shape = ShapeOf(*call.inputs[0]);
  const View to(*call.inputs[0]);
  if (to.count() == 0) return;
  const View from(value, shape);
  // Where elements coincide, the last write wins only if there is an order.
  const Launch writer = to.OverlapsItself() ? launch.OnOneThread() : launch;
  if (!from.Overlaps(to)) return Copy(writer, from, to);

  const Scratch snapshot(launch.allocator, to.count(), to.size());
  Copy(launch, from, snapshot.data());
  Copy(writer, View(snapshot.data(), to.size(), to.count()), to);
}

void Concat(const Launch& launch, const TpCall& call) {
  TpTensor& result = *call.results[0];
  std::byte* out = launch.Allocate(result);
  if (out == nullptr) return;
  const int64_t axis = call.attrs[0].i;
  const int64_t size = SizeOf(result.dtype);
  for (const TpTensor* part : std::span(call.inputs, call.num_inputs)) {
    View to(out, size);
    for (int i = 0; i < result.rank; ++i) {
      to.Append(part->shape[i], result.strides[i]);
    }
    Copy(launch, View(*part), to);
    out += part->shape[axis] * result.strides[axis] * size;
  }
}

}  // namespace

bool IsTransposed(const View& view) { return DenseAxisOf(view) >= 0; }

void Copy(const Launch& launch, const View& from, const View& to) {
  constexpr int64_t kMinTransposed = 16;
  constexpr int64_t kLongRow = 512;  // In bytes. Shorter ones share a tile.
  if (to.is_dense() && to.count() >= kMinTransposed && IsTransposed(from)) {
    return Transposer(launch, from, to.data()).Run();
  }
  const StreamLoop stream = launch.StreamFor(to.count() * to.size());
  launch.For(to.count(), 2 * kGrain, [&](int64_t begin, int64_t end) {
    if (stream != nullptr && from.is_dense() && to.is_dense()) {
      stream(to.Address(begin), from.Address(begin), (end - begin) * to.size());
      return hwy::FlushStream();
    }
    if (to.is_dense()) {
      return from.Gather(begin, end - begin, to.Address(begin));
    }
    if (from.is_dense()) {
      return to.Scatter(begin, end - begin, from.Address(begin));
    }
    if (const int64_t row = to.last().length;
        to.has_dense_rows() && row * to.size() >= kLongRow) {
      for (int64_t count = 0; begin < end; begin += count) {
        count = std::min(row - begin % row, end - begin);
        from.Gather(begin, count, to.Address(begin));
      }
      return;
    }
    Tile tile;
    const int64_t step = kTileBytes / to.size();
    for (; begin < end; begin += step) {
      const int64_t count = std::min(step, end - begin);
      to.Scatter(begin, count, from.Read(begin, count, tile.data()));
    }
  });
}

void CopyInput(const Launch& launch, const TpCall& call) {
  TpTensor& result = *call.results[0];
  if (Block* donated = DonatedBlock(call, 0)) {
    result.payload = donated;
  } else {
    Copy(launch, View(*call.inputs[0]), launch.Allocate(result));
  }
}

Kernel FindCopy(const KernelQuery& query) {
  if (query.op == "empty") return Empty;
  if (query.op == "copy" || query.op == "bitcast") return CopyInput;
  if (query.op == "assign") return Assign;
  if (query.op == "concat") return Concat;
  if (query.op == "astype" && query.operands == query.result) return CopyInput;
  return nullptr;
}

}  // namespace tp::cpu
