// nn.max_pool, nn.argmax_pool and nn.sum_pool. Each is a depthwise convolution
// with no weights, and with a loop of its own.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "plugins/cpu/device/staging.h"
#include "plugins/cpu/kernels/kernel.h"
#include "plugins/cpu/windows/sweep.h"

namespace tp::cpu {
namespace {

// Drops the taps that fall on padding at every position. With no weights to
// bound it, a window may be far larger than the input.
void TrimWindow(WindowAxis& axis) {
  const int64_t padding = axis.low - (axis.positions - 1) * axis.stride;
  const int64_t dropped =
      std::clamp<int64_t>(padding / axis.dilation, 0, axis.taps - 1);
  axis.low -= dropped * axis.dilation;
  axis.taps = std::min(axis.taps - dropped,
                       (axis.low + axis.elements) / axis.dilation + 1);
}

void Pool(const Launch& launch, const WindowLoop& loop, const TpCall& call) {
  TpTensor& slot = *call.results[0];
  const StagedResult result(launch, slot);
  if (result.data() == nullptr) return;
  const StagedInput x(launch, *call.inputs[0]);
  const int64_t size = SizeOf(x->dtype);
  std::vector<WindowAxis> axes(x->rank);
  for (size_t i = 0; i < axes.size(); ++i) {
    WindowAxis& axis = axes[i];
    if (DataOf(*x) != nullptr) axis.element_bytes = x->strides[i] * size;
    if (i < 2) continue;
    axis.elements = x->shape[i];
    axis.positions = slot.shape[i];
    axis.taps = IntsOf(call.attrs[0])[i - 2];
    axis.stride = IntsOf(call.attrs[1])[i - 2];
    axis.low = IntsOf(call.attrs[2])[2 * (i - 2)];
    axis.dilation = IntsOf(call.attrs[3])[i - 2];
    TrimWindow(axis);
  }
  int64_t batch = x->shape[0];
  int64_t channels = x->shape[1];
  // The batch fills the lanes that a few channels would leave empty.
  if (channels == 1) axes[1].element_bytes = axes[0].element_bytes;
  if (axes[0].element_bytes == channels * axes[1].element_bytes) {
    channels *= std::exchange(batch, 1);
  }
  axes[0].elements = axes[0].positions = batch;
  const Sweep sweep = {.panels = {loop, size, channels, 1},
                       .axes = std::move(axes),
                       .x = DataOf(*x),
                       .out = result.data()};
  sweep.Run(launch);
  result.Finish();
}

}  // namespace

Kernel FindPool(const KernelQuery& query) {
  const WindowLoop loop =
      query.loops.window.Find(query.op, ComputeDtype(query.operands));
  if (!query.op.ends_with("_pool") || loop.run == nullptr) return nullptr;
  return [loop](const Launch& launch, const TpCall& call) {
    Pool(launch, loop, call);
  };
}

}  // namespace tp::cpu
