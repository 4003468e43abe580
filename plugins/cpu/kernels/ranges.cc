// arange and linspace.

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>
#include <vector>

#include "hwy/cache_control.h"
#include "plugins/cpu/device/view.h"
#include "plugins/cpu/kernels/kernel.h"
#include "plugins/cpu/simd/arithmetic.h"

namespace tp::cpu {
namespace {

// Counts in T, and converts the numbers to the dtype of the result.
template <typename T>
class Counter {
 public:
  // The bits of a T are taken for a number of `dtype`. If `first` is not null,
  // the numbers pass through it before they are converted.
  Counter(const KernelQuery& query, DLDataType dtype, MapLoop first = nullptr)
      : size_(SizeOf(query.result)),
        stages_{query.loops.map.Find("count", kDtypeOf<T>)} {
    if (first != nullptr) stages_.push_back(first);
    if (dtype == query.result) return;
    const MapStages cast =
        FindMapStages({query.loops, "astype", dtype, query.result}, nullptr);
    stages_.push_back(cast.loop);
    if (cast.narrow != nullptr) stages_.push_back(cast.narrow);
  }

  explicit operator bool() const {
    return std::ranges::count(stages_, nullptr) == 0;
  }

  // Writes start + i * step for each i below `count`.
  void Run(const Launch& launch, T start, T step, int64_t count,
           std::byte* out) const {
    const StreamLoop stream = launch.StreamFor(count * size_);
    // Tiles that will be written past the caches are short, so that computing
    // and writing overlap.
    const int64_t most = kTileBytes / std::max<int64_t>(sizeof(T), size_) /
                         (stream != nullptr ? 4 : 1);
    launch.For(count, kGrain, [&](int64_t begin, int64_t end) {
      std::array<Tile, 2> tiles;
      for (; begin < end; begin += most) {
        const int64_t length = std::min(most, end - begin);
        const EvenSteps<T> numbers = {start, step, static_cast<T>(begin)};
        const void* in = &numbers;
        std::byte* to = nullptr;
        for (size_t i = 0; i < stages_.size(); ++i, in = to) {
          const bool ends = stream == nullptr && i + 1 == stages_.size();
          to = ends ? out + begin * size_ : tiles[i % 2].data();
          stages_[i](to, &in, length);
        }
        if (stream != nullptr) stream(out + begin * size_, to, length * size_);
      }
      if (stream != nullptr) hwy::FlushStream();
    });
  }

 private:
  int64_t size_;
  std::vector<MapLoop> stages_;
};

Kernel Arange(const KernelQuery& query) {
  const Counter<uint64_t> whole(query, kDtypeOf<int64_t>);
  const Counter<uint32_t> small(query, kDtypeOf<int32_t>);
  const Counter<double> real(query, kDtypeOf<double>);
  if (!whole || !small || !real) return nullptr;
  return [=](const Launch& launch, const TpCall& call) {
    const TpAttr& start = call.attrs[0];
    const TpAttr& step = call.attrs[2];
    const int64_t count = call.results[0]->shape[0];
    std::byte* out = launch.Allocate(*call.results[0]);
    if (start.kind != TP_INT) {
      real.Run(launch, start.f, step.f, count, out);
    } else if (std::in_range<int32_t>(start.i) &&
               std::in_range<int32_t>(call.attrs[1].i)) {
      small.Run(launch, start.i, step.i, count, out);
    } else {
      whole.Run(launch, start.i, step.i, count, out);
    }
  };
}

Kernel Linspace(const KernelQuery& query) {
  const bool floors =
      query.result.code == kDLInt || query.result.code == kDLUInt;
  const Counter<double> real(
      query, kDtypeOf<double>,
      floors ? query.loops.map.Find("floor", kDtypeOf<double>) : nullptr);
  if (!real) return nullptr;
  return [=](const Launch& launch, const TpCall& call) {
    const double start = call.attrs[0].f;
    const double stop = call.attrs[1].f;
    const int64_t steps = call.attrs[2].i - call.attrs[4].i;
    TpTensor& result = *call.results[0];
    std::byte* out = launch.Allocate(result);
    real.Run(launch, start,
             (stop - start) / static_cast<double>(std::max<int64_t>(steps, 1)),
             result.shape[0], out);
    if (call.attrs[4].i == 0 || steps < 1) return;
    // The last element is exactly `stop`. The step is -0, since adding that
    // changes no number, not even the sign of a zero.
    real.Run(launch, stop, -0.0, 1, out + steps * SizeOf(result.dtype));
  };
}

}  // namespace

Kernel FindRange(const KernelQuery& query) {
  if (query.op == "arange") return Arange(query);
  if (query.op == "linspace") return Linspace(query);
  return nullptr;
}

}  // namespace tp::cpu
