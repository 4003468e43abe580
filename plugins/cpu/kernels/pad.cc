// pad: fills what lies around the input, and copies the input.

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "plugins/cpu/device/view.h"
#include "plugins/cpu/kernels/copy.h"
#include "plugins/cpu/kernels/kernel.h"

namespace tp::cpu {
namespace {

// The elements of an axis that padding keeps, and their places in the result.
struct PaddedAxis {
  PaddedAxis(int64_t length, int64_t padded, int64_t low, int64_t interior) {
    const int64_t spacing = length > 1 ? interior + 1 : 1;
    const int64_t cropped = low < 0 ? (-low - 1) / spacing + 1 : 0;
    if (cropped >= length || low + cropped * spacing >= padded) return;
    first = cropped;
    place = low + first * spacing;
    count = std::min(length - first, (padded - 1 - place) / spacing + 1);
    if (count > 1) step = spacing;
  }

  int64_t first = 0;
  int64_t count = 0;
  int64_t place = 0;
  int64_t step = 1;
};

void Pad(const Launch& launch, const TpCall& call) {
  const TpTensor& x = *call.inputs[0];
  TpTensor& result = *call.results[0];
  std::byte* out = launch.Allocate(result);
  if (out == nullptr) return;
  const int64_t size = SizeOf(x.dtype);
  Scalar zero{};
  std::byte* value =
      call.inputs[1] != nullptr ? DataOf(*call.inputs[1]) : zero.data();
  // Fills `length` dense elements, starting `offset` after each of `starts`.
  const auto fill = [&](View starts, int64_t offset, int64_t length) {
    starts.Rebase(starts.data() + offset * size);
    starts.Append(length, 1);
    View repeated(value, size);
    repeated.Append(starts.count(), 0);
    Copy(launch, repeated, starts);
  };
  View from(DataOf(x), size);
  View to(out, size);
  bool filled = false;
  for (int i = 0; i < x.rank; ++i) {
    const int64_t padded = result.shape[i];
    const int64_t stride = result.strides[i];
    const PaddedAxis axis(x.shape[i], padded, IntsOf(call.attrs[0])[i],
                          IntsOf(call.attrs[2])[i]);
    if (!filled && axis.step > 1) {
      fill(to, 0, padded * stride);
      filled = true;
    } else if (!filled) {
      const int64_t end = axis.place + axis.count;
      fill(to, 0, axis.place * stride);
      fill(to, end * stride, (padded - end) * stride);
    }
    if (axis.count == 0) return;
    from.Rebase(from.data() + axis.first * x.strides[i] * size);
    from.Append(axis.count, x.strides[i]);
    to.Rebase(to.data() + axis.place * stride * size);
    to.Append(axis.count, axis.step * stride);
  }
  Copy(launch, from, to);
}

}  // namespace

Kernel FindPad(const KernelQuery& query) {
  if (query.op == "pad") return Pad;
  return nullptr;
}

}  // namespace tp::cpu
