// take_along_axis and scatter_add_along_axis, a line at a time.

#include <algorithm>
#include <array>
#include <bit>
#include <complex>
#include <cstdint>
#include <cstring>
#include <vector>

#include "plugins/cpu/device/staging.h"
#include "plugins/cpu/kernels/copy.h"
#include "plugins/cpu/kernels/kernel.h"

namespace tp::cpu {
namespace {

// The shape of the indices, broadcast with x on the other axes.
std::vector<int64_t> TakenShape(const TpCall& call) {
  const TpTensor& x = *call.inputs[0];
  const Ints given = ShapeOf(*call.inputs[1]);
  std::vector<int64_t> shape(given.begin(), given.end());
  for (int axis = 0; axis < x.rank; ++axis) {
    if (axis != call.attrs[0].i && shape[axis] == 1)
      shape[axis] = x.shape[axis];
  }
  return shape;
}

// Goes through the indices in row-major order, and finds the place in `x` that
// each one names. `x` has the shape of input 0.
class Places {
 public:
  Places(const TpCall& call, const TpTensor& x, std::byte* data, int64_t size)
      : axis_(call.attrs[0].i),
        length_(x.shape[axis_]),
        stride_(length_ > 1 ? x.strides[axis_] * size : 0),
        shape_(TakenShape(call)),
        indices_(*call.inputs[1], shape_),
        starts_(data, size) {
    for (int axis = 0; axis < x.rank; ++axis) {
      const bool moves = axis != axis_ && x.shape[axis] > 1;
      starts_.Append(shape_[axis], moves ? x.strides[axis] : 0);
    }
  }

  Ints shape() const { return shape_; }
  int64_t count() const { return indices_.count(); }
  // How many indices lie within one index of the axes before the indexed one.
  int64_t CountPerOuter() const { return CountOf(shape().subspan(axis_)); }

  // Cuts the indices [begin, end) into runs, and calls prepare(first, count)
  // for each run. That returns a function, which is then called with (i, place)
  // for index `first + i`.
  template <typename Prepare>
  void Visit(int64_t begin, int64_t end, const Prepare& prepare) const {
    constexpr int64_t kRun = kTileBytes / sizeof(Scalar);
    const auto [row, step] = starts_.last();
    const int64_t length = length_;
    const int64_t stride = stride_;
    Tile tile;
    while (begin < end) {
      const int64_t count = std::min({kRun, end - begin, row - begin % row});
      const auto* indices = reinterpret_cast<const int64_t*>(
          indices_.Read(begin, count, tile.data()));
      std::byte* start = starts_.Address(begin);
      const auto use = prepare(begin, count);
      for (int64_t i = 0; i < count; ++i) {
        int64_t index = indices[i];
        if (static_cast<uint64_t>(index) >= static_cast<uint64_t>(length))
            [[unlikely]] {
          index = FromTheEnd(index);
        }
        use(i, start + i * step + index * stride);
      }
      begin += count;
    }
  }

 private:
  int64_t FromTheEnd(int64_t index) const {
    if (index < 0 && index >= -length_) return index + length_;
    RefuseIndex(index, axis_, length_);
  }

  const int64_t axis_;
  const int64_t length_;
  const int64_t stride_;  // In bytes.
  const std::vector<int64_t> shape_;
  const View indices_;
  View starts_;  // For each index, where its line starts.
};

template <int64_t kSize>
void TakeAlong(const Launch& launch, const TpCall& call) {
  const TpTensor& x = *call.inputs[0];
  std::byte* out = launch.Allocate(*call.results[0]);
  const Places places(call, x, DataOf(x), kSize);
  launch.For(places.count(), kGrain / 2, [&](int64_t begin, int64_t end) {
    places.Visit(begin, end, [out](int64_t first, int64_t /*count*/) {
      return [to = out + first * kSize](int64_t i, const std::byte* place) {
        std::memcpy(to + i * kSize, place, kSize);
      };
    });
  });
}

// T is the compute dtype, or unsigned for an integer. Halves are rounded once.
template <typename T>
void ScatterAddAlong(const Launch& launch, const TpCall& call) {
  const View x(*call.inputs[0]);
  const MapLoop widen = launch.loops.Widen(call.results[0]->dtype);
  const StagedResult sums(launch, *call.results[0]);
  if (widen == nullptr) {
    Copy(launch, x, sums.data());
  } else if (x.count() > 0) {
    x.Read(0, x.count(), sums.data(), widen);
  }
  const Places places(call, *call.results[0], sums.data(), sizeof(T));
  const View values(*call.inputs[2], places.shape());
  // One thread adds all of an outer index, so that the terms keep their order.
  const int64_t share = std::max<int64_t>(places.CountPerOuter(), 1);
  const auto add = [&](int64_t begin, int64_t end) {
    Tile tile;
    places.Visit(begin * share, end * share, [&](int64_t first, int64_t count) {
      const auto* terms = reinterpret_cast<const T*>(
          values.Read(first, count, tile.data(), widen));
      return [terms](int64_t i, std::byte* place) {
        *reinterpret_cast<T*>(place) += terms[i];
      };
    });
  };
  launch.For(places.count() / share, GrainFor(2 * share), add);
  sums.Finish();
}

}  // namespace

Kernel FindAlongAxis(const KernelQuery& query) {
  const DLDataType dtype = ComputeDtype(query.result);
  if (query.op == "take_along_axis") {
    constexpr std::array kBySize = {TakeAlong<1>, TakeAlong<2>, TakeAlong<4>,
                                    TakeAlong<8>, TakeAlong<16>};
    return kBySize[std::countr_zero<uint64_t>(SizeOf(query.result))];
  }
  if (query.op != "scatter_add_along_axis") return nullptr;
  if (dtype == kFloat32) return ScatterAddAlong<float>;
  if (dtype == kDtypeOf<double>) return ScatterAddAlong<double>;
  if (dtype == kComplex64) return ScatterAddAlong<std::complex<float>>;
  if (dtype == kComplex128) return ScatterAddAlong<std::complex<double>>;
  if (dtype.code != kDLInt && dtype.code != kDLUInt) return nullptr;
  constexpr std::array kOfIntegers = {
      ScatterAddAlong<uint8_t>, ScatterAddAlong<uint16_t>,
      ScatterAddAlong<uint32_t>, ScatterAddAlong<uint64_t>};
  return kOfIntegers[std::countr_zero<uint64_t>(SizeOf(dtype))];
}

}  // namespace tp::cpu
