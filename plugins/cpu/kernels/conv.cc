#include "plugins/cpu/kernels/conv.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "plugins/cpu/device/staging.h"
#include "plugins/cpu/gemm/gemm.h"
#include "plugins/cpu/kernels/copy.h"
#include "plugins/cpu/kernels/matmul.h"
#include "plugins/cpu/windows/sweep.h"

namespace tp::cpu {
namespace {

// The most elements of padding that a lanewise loop treats as zeros of the
// input (see WindowAxis::margin).
constexpr int64_t kLanewiseMargin = 8;

// Without a margin, each edge is computed separately, and loads its weights for
// only a few positions. So a lanewise loop gains by a margin. But along the
// last axis, a margin also cuts the copy of the input into rows.
bool WantsMargin(const WindowAxis& axis, int from_end) {
  return from_end == 2 || (from_end == 1 && axis.taps >= axis.positions);
}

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

// A convolution with a window of one element is a matmul: the weights, as a
// matrix, times the channels of each image.
void ConvolvePointwise(const Launch& launch, const TpTensor& x, TpTensor w,
                       const TpTensor* bias, Ints stride, Ints shape,
                       std::byte* out,
                       const std::function<void(const Target&)>& finish) {
  View plane(DataOf(x), SizeOf(x.dtype));
  View taken = plane;
  for (int i = 0; i < x.rank; ++i) {
    const int64_t length = i < 2 ? x.shape[i] : shape[i];
    const int64_t step =
        x.strides[i] * (i < 2 || length == 1 ? 1 : stride[i - 2]);
    taken.Append(length, step);
    if (i >= 2) plane.Append(length, step);
  }
  std::array<int64_t, 3> lengths = {x.shape[0], x.shape[1], plane.count()};
  std::array<int64_t, 3> strides = {x.strides[0], x.strides[1],
                                    plane.last().stride / plane.size()};
  TpTensor images = x;
  images.rank = 3;
  images.shape = lengths.data();
  images.strides = strides.data();
  const Scratch copy(launch.allocator, plane.rank() > 1 ? taken.count() : 0,
                     taken.size());
  Block block = {.data = copy.data()};
  if (copy.data() != nullptr) {
    Copy(launch, taken, copy.data());
    images.payload = &block;
    images.offset = 0;
    strides = {lengths[1] * lengths[2], lengths[2], 1};
  }
  w.rank = 2;

  const DLDataType dtype = ComputeDtype(x.dtype);
  const Product product =
      FindProduct({launch.loops, "matmul", x.dtype, x.dtype});
  const GemmLoops& gemm = *product.loops;
  alignas(64) std::array<std::byte, kMaxPanelRowBytes> ones;
  std::array<bool, kMaxPanelRowBytes> trues;
  trues.fill(true);
  const void* from = trues.data();
  launch.loops.Cast(kDtypeOf<bool>, dtype)(ones.data(), &from,
                                           gemm.panel_width);
  const auto rest = [&](const Target& done) {
    const int64_t first = (done.data - out) / gemm.size / plane.count();
    // A block may go on into the next image.
    for (int64_t row = 0; bias != nullptr && row < done.rows;) {
      const int64_t channel = (first + row) % shape[1];
      const int64_t rows = std::min(done.rows - row, shape[1] - channel);
      const Matrix column = {DataOf(*bias), bias->strides[0], 0};
      // The bias is added as its product with a row of ones.
      AddProduct(gemm, column.From(channel, 0, gemm.size), {ones.data(), 0, 0},
                 done.Rows(row, row + rows, gemm.size), 1);
      row += rows;
    }
    if (finish) finish(done);
  };
  const std::array<const TpTensor*, 2> factors = {&w, &images};
  const std::array results = {shape[0], shape[1], plane.count()};
  product.multiply(
      launch,
      {.factors = factors.data(),
       .shape = results,
       .out = out,
       .finish = {.gemm = &gemm, .result = out, .rest = std::cref(rest)}});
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

bool IsPointwise(Ints w, const ConvAttrs& attrs, Ints result) {
  // The rows of smaller images would fill too little of a product's panels.
  constexpr int64_t kMinPositions = 32;
  const auto all = [](Ints values, int64_t value) {
    return std::ranges::count(values, value) == std::ssize(values);
  };
  return attrs.groups == 1 && w[1] > 0 && all(w.subspan(2), 1) &&
         all(attrs.padding, 0) && all(attrs.input_dilation, 1) &&
         CountOf(result.subspan(2)) >= kMinPositions;
}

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
  std::optional<StagedInput> staged_bias;
  if (bias != nullptr) bias = &*staged_bias.emplace(launch, *bias);
  if (IsPointwise(ShapeOf(w), attrs, shape)) {
    return ConvolvePointwise(launch, x, w, bias, attrs.stride, shape, out,
                             finish);
  }
  const StagedInput input(launch, x);
  std::optional<StagedInput> staged_w;
  Sweep sweep = SweepOf(launch.loops,
                        packed != nullptr ? w : *staged_w.emplace(launch, w),
                        attrs.groups);
  const int64_t size = sweep.panels.size;
  sweep.x = DataOf(*input);
  sweep.out = out;
  sweep.packed = packed;
  sweep.finish = std::move(finish);
  if (bias != nullptr) {
    sweep.bias = DataOf(*bias);
    sweep.bias_bytes = bias->strides[0] * size;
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
    if (sweep.panels.loop.lanewise && WantsMargin(axis, x.rank - i))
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
