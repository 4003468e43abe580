#include "plugins/cpu/kernels/extensions/stack.h"

#include <algorithm>
#include <limits>

#include "plugins/cpu/kernels/copy.h"

namespace tp::cpu {
namespace {

// As many complex doubles as fill a tile.
constexpr int64_t kRun = kTileBytes / (2 * sizeof(double));

View OriginsOf(TpTensor tensor, Ints batch, int rank) {
  tensor.rank -= rank;
  return {tensor, batch};
}

// Converts dense elements of `in_size` bytes to ones of `out_size`.
void Convert(const std::array<MapLoop, 2>& steps, std::byte* out,
             int64_t out_size, const std::byte* in, int64_t in_size,
             int64_t count) {
  const auto [first, second] = steps;
  Tile tile;
  for (int64_t done = 0; done < count; done += kRun) {
    const int64_t run = std::min(kRun, count - done);
    const void* from = in + done * in_size;
    if (first != nullptr && second != nullptr) {
      first(tile.data(), &from, run);
      from = tile.data();
    }
    (second != nullptr ? second : first)(out + done * out_size, &from, run);
  }
}

}  // namespace

Stack::Stack(const Launch& launch, const TpTensor& tensor, Ints batch, int rank)
    : launch_(launch), origins_(OriginsOf(tensor, batch, rank)) {
  const Loops& loops = launch.loops;
  if (rank >= 1) {
    rows_ = tensor.shape[tensor.rank - rank];
    row_stride_ = tensor.strides[tensor.rank - rank];
  }
  if (rank == 2) {
    columns_ = tensor.shape[tensor.rank - 1];
    column_stride_ = tensor.strides[tensor.rank - 1];
  }
  const DLDataType dtype = ComputeDtype(tensor.dtype);
  const DLDataType wide = dtype.code == kDLComplex
                              ? DLDataType{kDLComplex, 128, 1}
                              : kDtypeOf<double>;
  wide_size_ = SizeOf(wide);
  if (dtype != wide) {
    widen_ = {loops.Widen(tensor.dtype), loops.Cast(dtype, wide)};
    narrow_ = {loops.Cast(wide, dtype), loops.Narrow(tensor.dtype)};
  }
}

View Stack::Item(int64_t i) const {
  // Empty matrices have no memory to point into.
  View item(rows_ > 0 && columns_ > 0 ? origins_.Address(i) : nullptr,
            origins_.size());
  item.Append(columns_, column_stride_);
  item.Append(rows_, row_stride_);
  return item;
}

void Stack::Read(int64_t i, void* out) const {
  const View item = Item(i);
  auto* wide = static_cast<std::byte*>(out);
  if (item.size() == wide_size_) return Copy(launch_, item, wide);
  SmallScratch<kTileBytes> narrow(launch_.allocator,
                                  item.count() * item.size());
  Copy(launch_, item, narrow.data());
  Convert(widen_, wide, wide_size_, narrow.data(), item.size(), item.count());
}

void Stack::Write(int64_t i, const void* in) const {
  const int64_t count = rows_ * columns_;
  if (count == 0) return;
  const int64_t size = origins_.size();
  SmallScratch<kTileBytes> narrow(launch_.allocator,
                                  size == wide_size_ ? 0 : count * size);
  const auto* from = static_cast<const std::byte*>(in);
  if (size != wide_size_) {
    std::byte* to = columns_ == 1 ? origins_.Address(i) : narrow.data();
    Convert(narrow_, to, size, from, wide_size_, count);
    if (columns_ == 1) return;
    from = narrow.data();
  }
  View by_rows(const_cast<std::byte*>(from), size);
  by_rows.Append(rows_, 1);
  by_rows.Append(columns_, rows_);
  Copy(launch_, by_rows, origins_.Address(i));
}

void Stack::WriteNan(int64_t i) const {
  const int64_t count = rows_ * columns_;
  const Scratch nans(launch_.allocator, count, wide_size_);
  std::fill_n(nans.data<double>(), count * wide_size_ / sizeof(double),
              std::numeric_limits<double>::quiet_NaN());
  Write(i, nans.data());
}

}  // namespace tp::cpu
