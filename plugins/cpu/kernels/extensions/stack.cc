#include "plugins/cpu/kernels/extensions/stack.h"

#include <algorithm>
#include <cstring>
#include <limits>

namespace tp::cpu {
namespace {

// As many complex doubles as fill a tile.
constexpr int64_t kRun = kTileBytes / (2 * sizeof(double));

View OriginsOf(TpTensor tensor, Ints batch, int rank) {
  tensor.rank -= rank;
  return {tensor, batch};
}

// Returns where the converted elements are, which is `in` or one of the tiles.
const void* Convert(const std::array<MapLoop, 2>& steps, const void* in,
                    int64_t count, std::array<Tile, 2>& tiles) {
  for (size_t i = 0; i < steps.size(); ++i) {
    if (steps[i] == nullptr) continue;
    steps[i](tiles[i].data(), &in, count);
    in = tiles[i].data();
  }
  return in;
}

}  // namespace

Stack::Stack(const Loops& loops, const TpTensor& tensor, Ints batch, int rank)
    : origins_(OriginsOf(tensor, batch, rank)) {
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
  Tile narrow;
  std::array<Tile, 2> tiles;
  for (int64_t done = 0; done < item.count(); done += kRun) {
    const int64_t count = std::min(kRun, item.count() - done);
    item.Gather(done, count, narrow.data());
    std::memcpy(static_cast<std::byte*>(out) + done * wide_size_,
                Convert(widen_, narrow.data(), count, tiles),
                count * wide_size_);
  }
}

void Stack::Write(int64_t i, const void* in) const {
  const View item = Item(i);
  std::array<Tile, 2> tiles;
  for (int64_t done = 0; done < item.count(); done += kRun) {
    const int64_t count = std::min(kRun, item.count() - done);
    const void* narrow =
        Convert(narrow_, static_cast<const std::byte*>(in) + done * wide_size_,
                count, tiles);
    item.Scatter(done, count, static_cast<const std::byte*>(narrow));
  }
}

void Stack::WriteNan(int64_t i) const {
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  const std::array<double, 2> wide = {kNan, kNan};
  std::array<Tile, 2> tiles;
  const auto* nan =
      static_cast<const std::byte*>(Convert(narrow_, wide.data(), 1, tiles));
  const View item = Item(i);
  for (int64_t j = 0; j < item.count(); ++j) item.Scatter(j, 1, nan);
}

}  // namespace tp::cpu
