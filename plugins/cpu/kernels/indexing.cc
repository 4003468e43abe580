// take, take_at, put, assign_at and scatter_add.

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <vector>

#include "plugins/cpu/device/staging.h"
#include "plugins/cpu/device/view.h"
#include "plugins/cpu/kernels/copy.h"
#include "plugins/cpu/kernels/kernel.h"

namespace tp::cpu {
namespace {

// Axes [begin, end) of a tensor.
View AxesOf(const TpTensor& tensor, int64_t begin, int64_t end) {
  View view(DataOf(tensor), SizeOf(tensor.dtype));
  for (int64_t axis = begin; axis < end; ++axis) view.AppendAxis(tensor, axis);
  return view;
}

// The axis of input 0 after those that a call indexes.
int64_t EndOfIndexed(const TpCall& call) {
  return call.attrs[0].i + (call.num_attrs > 1 ? call.attrs[1].i : 1);
}

// A call's indices: dense, in range and not negative.
class Indices {
 public:
  Indices(const Launch& launch, const TpCall& call)
      : count_(tp_num_elements(call.inputs[1])),
        values_(launch.allocator, count_, sizeof(int64_t)) {
    const int64_t axis = call.attrs[0].i;
    const int64_t length =
        AxesOf(*call.inputs[0], axis, EndOfIndexed(call)).count();
    Copy(launch, View(*call.inputs[1]), values_.data());
    for (int64_t& index : all()) {
      if (index < -length || index >= length) RefuseIndex(index, axis, length);
      if (index < 0) index += length;
    }
  }

  // Returns the stride, in bytes, by which an index leads to its slice of input
  // 0. If the indexed axes do not merge into one, it turns the indices into
  // offsets in bytes, and returns 1.
  int64_t FitTo(const TpCall& call) const {
    const View axes =
        AxesOf(*call.inputs[0], call.attrs[0].i, EndOfIndexed(call));
    if (axes.rank() == 1) return axes.last().stride;
    for (int64_t& index : all()) index = axes.Address(index) - axes.data();
    return 1;
  }

  int64_t count() const { return count_; }
  const int64_t* data() const { return values_.data<int64_t>(); }
  int64_t operator[](int64_t i) const { return data()[i]; }

 private:
  std::span<int64_t> all() const {
    return {values_.data<int64_t>(), static_cast<size_t>(count_)};
  }

  int64_t count_;
  Scratch values_;
};

// out[i] = line[indices[i]], for elements of kSize bytes.
template <int64_t kSize>
void Pick(std::byte* out, const std::byte* line, int64_t stride,
          const int64_t* indices, int64_t count) {
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(out + i * kSize, line + indices[i] * stride, kSize);
  }
}
// By the logarithm of the size.
constexpr std::array kPicks = {Pick<1>, Pick<2>, Pick<4>, Pick<8>, Pick<16>};

void Take(const Launch& launch, const TpCall& call) {
  const TpTensor& x = *call.inputs[0];
  const int64_t axis = call.attrs[0].i;
  const Indices indices(launch, call);
  std::byte* out = launch.Allocate(*call.results[0]);
  if (out == nullptr) return;
  const View outer = AxesOf(x, 0, axis);
  const View inner = AxesOf(x, EndOfIndexed(call), x.rank);
  const int64_t size = inner.size();
  const int64_t stride = indices.FitTo(call);
  const int64_t slices = outer.count() * indices.count();
  launch.For(slices, GrainFor(inner.count()), [&](int64_t begin, int64_t end) {
    View slice = inner;
    while (begin < end) {
      std::byte* base = outer.Address(begin / indices.count());
      const int64_t first = begin % indices.count();
      const int64_t count = std::min(indices.count() - first, end - begin);
      std::byte* to = out + begin * slice.count() * size;
      begin += count;
      if (slice.count() == 1) {
        kPicks[std::countr_zero<uint64_t>(size)](to, base, stride,
                                                 indices.data() + first, count);
        continue;
      }
      for (int64_t i = 0; i < count; ++i) {
        slice.Rebase(base + indices[first + i] * stride);
        slice.Gather(0, slice.count(), to + i * slice.count() * size);
      }
    }
  });
}

// Input 2, broadcast to the shape of what the indices select.
View ValuesOf(const TpCall& call) {
  const TpTensor& x = *call.inputs[0];
  const Ints index_shape = ShapeOf(*call.inputs[1]);
  std::vector<int64_t> shape(x.shape, x.shape + call.attrs[0].i);
  shape.insert(shape.end(), index_shape.begin(), index_shape.end());
  shape.insert(shape.end(), x.shape + EndOfIndexed(call), x.shape + x.rank);
  return {*call.inputs[2], shape};
}

// Calls write(first, count, outer, i) for each slice that a call writes. The
// slice gets `count` values, from value `first` on. `outer` is its position
// along the axes before the indexed ones, and `i` the number of its index.
template <typename Write>
void ForEachSlice(const Launch& launch, const TpCall& call,
                  const Indices& indices, const Write& write) {
  const TpTensor& x = *call.inputs[0];
  const int64_t inner = AxesOf(x, EndOfIndexed(call), x.rank).count();
  const int64_t written = indices.count() * inner;
  if (written == 0) return;
  // One thread writes all of an outer index, so that the writes keep their
  // order.
  launch.For(AxesOf(x, 0, call.attrs[0].i).count(), GrainFor(written),
             [&](int64_t begin, int64_t end) {
               for (int64_t outer = begin; outer < end; ++outer) {
                 for (int64_t i = 0; i < indices.count(); ++i) {
                   write(outer * written + i * inner, inner, outer, i);
                 }
               }
             });
}

// For a call whose slices are single elements of `size` bytes, and whose dense
// result is at `out`. Calls write(element, value) for each, in order. Unlike
// ForEachSlice, it reads the values a tile at a time.
template <typename Write>
void ForEachElement(const Launch& launch, const TpCall& call,
                    const Indices& indices, const View& values, std::byte* out,
                    int64_t size, MapLoop widen, const Write& write) {
  const TpTensor& x = *call.inputs[0];
  const int64_t axis = call.attrs[0].i;
  const int64_t count = indices.count();
  if (count == 0) return;
  const int64_t length = AxesOf(x, axis, EndOfIndexed(call)).count();
  const auto write_lines = [&](int64_t begin, int64_t end) {
    Tile tile;
    for (int64_t outer = begin; outer < end; ++outer) {
      std::byte* line = out + outer * length * size;
      for (int64_t done = 0; done < count; done += kTileBytes / size) {
        const int64_t run = std::min(kTileBytes / size, count - done);
        const auto* from = static_cast<const std::byte*>(
            values.Read(outer * count + done, run, tile.data(), widen));
        for (int64_t i = 0; i < run; ++i) {
          write(line + indices[done + i] * size, from + i * size);
        }
      }
    }
  };
  launch.For(AxesOf(x, 0, axis).count(), GrainFor(count), write_lines);
}

bool SlicesAreElements(const TpCall& call) {
  const TpTensor& x = *call.inputs[0];
  return AxesOf(x, EndOfIndexed(call), x.rank).count() == 1;
}

void PutElements(const Launch& launch, const TpCall& call,
                 const Indices& indices, const View& values, std::byte* out) {
  const int64_t size = values.size();
  ForEachElement(launch, call, indices, values, out, size, nullptr,
                 [size](std::byte* element, const std::byte* value) {
                   // With a constant size, the usual copies are one move.
                   if (size == 4) {
                     std::memcpy(element, value, 4);
                   } else if (size == 8) {
                     std::memcpy(element, value, 8);
                   } else {
                     std::memcpy(element, value, size);
                   }
                 });
}

void Put(const Launch& launch, const TpCall& call) {
  const Indices indices(launch, call);
  const View values = ValuesOf(call);
  CopyInput(launch, call);
  std::byte* out = DataOf(*call.results[0]);
  if (SlicesAreElements(call)) {
    return PutElements(launch, call, indices, values, out);
  }
  const int64_t length = call.inputs[0]->shape[call.attrs[0].i];
  ForEachSlice(launch, call, indices,
               [&](int64_t first, int64_t count, int64_t outer, int64_t i) {
                 const int64_t place = (outer * length + indices[i]) * count;
                 values.Gather(first, count, out + place * values.size());
               });
}

void AssignAt(const Launch& launch, const TpCall& call) {
  const TpTensor& x = *call.inputs[0];
  const Indices indices(launch, call);
  const View all(x);
  View values = ValuesOf(call);
  if (values.count() == 0) return;
  const bool overlaps = values.Overlaps(all);
  const Scratch snapshot(launch.allocator, overlaps ? values.count() : 0,
                         values.size());
  if (overlaps) {
    Copy(launch, values, snapshot.data());
    values = View(snapshot.data(), values.size(), values.count());
  }
  if (all.is_dense() && SlicesAreElements(call)) {
    return PutElements(launch, call, indices, values, all.data());
  }
  const int64_t stride = indices.FitTo(call);
  const View outers = AxesOf(x, 0, call.attrs[0].i);
  const View inner = AxesOf(x, EndOfIndexed(call), x.rank);
  ForEachSlice(
      all.OverlapsItself() ? launch.OnOneThread() : launch, call, indices,
      [&](int64_t first, int64_t count, int64_t outer, int64_t i) {
        std::byte* out = outers.Address(outer) + indices[i] * stride;
        if (inner.is_dense()) return values.Gather(first, count, out);
        View slice = inner;
        slice.Rebase(out);
        Tile tile;
        const int64_t step = kTileBytes / slice.size();
        for (int64_t done = 0; done < count; done += step) {
          const int64_t run = std::min(step, count - done);
          slice.Scatter(done, run, values.Read(first + done, run, tile.data()));
        }
      });
}

// Halves are added in float32, and rounded once.
void ScatterAdd(const Launch& launch, const TpCall& call, MapLoop widen,
                MapLoop add) {
  const Indices indices(launch, call);
  const View x(*call.inputs[0]);
  if (x.count() == 0) return;
  const View values = ValuesOf(call);
  if (widen == nullptr) CopyInput(launch, call);
  const StagedResult sums(launch, *call.results[0]);
  if (widen != nullptr) x.Read(0, x.count(), sums.data(), widen);
  const DLDataType dtype = ComputeDtype(call.results[0]->dtype);
  const int64_t size = SizeOf(dtype);
  if (dtype == kFloat32 && SlicesAreElements(call)) {
    ForEachElement(launch, call, indices, values, sums.data(), size, widen,
                   [](std::byte* element, const std::byte* value) {
                     float term = 0;
                     std::memcpy(&term, value, sizeof term);
                     *reinterpret_cast<float*>(element) += term;
                   });
    return sums.Finish();
  }
  const int64_t length = call.inputs[0]->shape[call.attrs[0].i];
  ForEachSlice(
      launch, call, indices,
      [&](int64_t first, int64_t count, int64_t outer, int64_t i) {
        const int64_t place = (outer * length + indices[i]) * count;
        Tile tile;
        for (int64_t done = 0; done < count; done += kTileBytes / size) {
          const int64_t run = std::min(kTileBytes / size, count - done);
          std::byte* out = sums.data() + (place + done) * size;
          const std::array<const void*, 2> in = {
              out, values.Read(first + done, run, tile.data(), widen)};
          add(out, in.data(), run);
        }
      });
  sums.Finish();
}

Kernel FindScatterAdd(const KernelQuery& query) {
  const MapLoop widen = query.loops.Widen(query.result);
  const MapLoop add = query.loops.map.Find("add", ComputeDtype(query.result));
  if (add == nullptr) return nullptr;
  return [=](const Launch& launch, const TpCall& call) {
    ScatterAdd(launch, call, widen, add);
  };
}

}  // namespace

Kernel FindIndexing(const KernelQuery& query) {
  if (query.op == "take" || query.op == "take_at") return Take;
  if (query.op == "assign_at") return AssignAt;
  if (query.op == "put") return Put;
  if (query.op == "scatter_add") return FindScatterAdd(query);
  return nullptr;
}

}  // namespace tp::cpu
