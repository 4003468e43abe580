#include "plugins/cpu/kernels/conv.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "plugins/cpu/device/staging.h"
#include "plugins/cpu/windows/sweep.h"

namespace tp::cpu {
namespace {

// The most padding that a lanewise loop multiplies, along each of the last two
// axes. With few taps to a sum, that is faster than treating each edge apart.
constexpr int64_t kLanewiseMargin = 8;

// Takes the loop that leaves the fewest lanes empty.
ChannelPanels PanelsFor(const Loops& loops, const TpTensor& w, int64_t groups) {
  const DLDataType dtype = ComputeDtype(w.dtype);
  const int64_t per_group = w.shape[0] / groups;
  WindowLoop loop = loops.window.Find("nn.conv", dtype);
  const WindowLoop narrow = loops.window.Find("nn.conv narrow", dtype);
  if (per_group <= narrow.width) loop = narrow;
  if (2 * per_group <= loop.width && groups > per_group) {
    loop = loops.window.Find("nn.conv lanewise", dtype);
  }
  return {loop, SizeOf(dtype), groups, per_group};
}

// A sweep with these weights, and no input yet.
Sweep SweepOf(const Loops& loops, const TpTensor& w, int64_t groups) {
  Sweep sweep = {.panels = PanelsFor(loops, w, groups),
                 .axes = std::vector<WindowAxis>(w.rank)};
  if (tp_num_elements(&w) == 0) return sweep;
  sweep.weights = DataOf(w);
  sweep.filter_bytes = w.strides[0] * sweep.panels.size;
  for (int i = 1; i < w.rank; ++i) {
    sweep.axes[i].taps = w.shape[i];
    sweep.axes[i].tap_bytes = w.strides[i] * sweep.panels.size;
  }
  return sweep;
}

void Conv(const Launch& launch, const TpCall& call) {
  TpTensor& slot = *call.results[0];
  const StagedResult result(launch, slot);
  if (result.data() == nullptr) return;
  Convolve(launch, *call.inputs[0], *call.inputs[1], call.inputs[2],
           ConvAttrs(call.attrs), ShapeOf(slot), result.data());
  result.Finish();
}

}  // namespace

int64_t PackedFilterBytes(const Loops& loops, const TpTensor& w,
                          int64_t groups) {
  return SweepOf(loops, w, groups).PackedBytes();
}

void PackFilters(const Launch& launch, const TpTensor& w, int64_t groups,
                 std::byte* out) {
  const StagedInput staged(launch, w);
  SweepOf(launch.loops, *staged, groups).PackWeights(launch, out);
}

void Convolve(const Launch& launch, const TpTensor& x, const TpTensor& w,
              const TpTensor* bias, const ConvAttrs& attrs, Ints shape,
              std::byte* out, const std::byte* packed,
              std::function<void(const Target& block)> finish) {
  const StagedInput input(launch, x);
  std::optional<StagedInput> staged_w;
  std::optional<StagedInput> staged_bias;
  Sweep sweep = SweepOf(launch.loops,
                        packed != nullptr ? w : *staged_w.emplace(launch, w),
                        attrs.groups);
  const int64_t size = sweep.panels.size;
  sweep.x = DataOf(*input);
  sweep.out = out;
  sweep.packed = packed;
  sweep.finish = std::move(finish);
  if (bias != nullptr) {
    const TpTensor& vector = *staged_bias.emplace(launch, *bias);
    sweep.bias = DataOf(vector);
    sweep.bias_bytes = vector.strides[0] * size;
  }
  // An empty operand leaves only the bias: no tap reaches an element.
  const bool empty = tp_num_elements(&x) == 0 || tp_num_elements(&w) == 0;
  for (int i = 0; i < x.rank; ++i) {
    WindowAxis& axis = sweep.axes[i];
    if (i != 1) axis.positions = shape[i];
    axis.elements = empty ? 0 : i == 1 ? w.shape[1] : x.shape[i];
    if (empty) continue;
    axis.element_bytes = input->strides[i] * size;
    if (i < 2) continue;
    axis.stride = attrs.stride[i - 2];
    axis.dilation = attrs.dilation[i - 2];
    axis.input_dilation = attrs.input_dilation[i - 2];
    axis.low = attrs.padding[2 * size_t(i - 2)];
    if (sweep.panels.loop.lanewise && i >= x.rank - 2)
      axis.margin = kLanewiseMargin;
  }
  sweep.Run(launch);
}

Kernel FindConv(const KernelQuery& query) {
  if (query.op != "nn.conv" ||
      query.loops.window.Find(query.op, ComputeDtype(query.operands)).run ==
          nullptr) {
    return nullptr;
  }
  return Conv;
}

}  // namespace tp::cpu
