// Convolution. Its form, with a dilation of the input and padding that may be
// negative, also expresses the transposed convolution and both gradients.

#include "core/ops/backward.h"
#include "core/ops/rules.h"
#include "core/ops/windows.h"

namespace tensorplug {
namespace {

enum ConvAttr : uint8_t { kSteps, kSides, kDilation, kGroups, kSpacing };

Windows ConvWindows(const Call& call) {
  return {call.input(1).dims().subspan(2), IntsOf(call.attrs[kSteps]),
          IntsOf(call.attrs[kSides]), IntsOf(call.attrs[kDilation]),
          ToDims(IntsOf(call.attrs[kSpacing]))};
}

Status CheckChannels(const Call& call) {
  const Ints x = call.input(0).dims();
  const Ints w = call.input(1).dims();
  const int64_t groups = call.attrs[kGroups].i;
  if (groups < 1) return Invalid("groups must be at least 1, not {}", groups);
  for (const auto& [channels, side] :
       {std::pair{x[1], "input"}, {w[0], "output"}}) {
    if (channels != TP_UNKNOWN_DIM && channels % groups != 0) {
      return Invalid("{} {} channels cannot be divided into {} groups",
                     channels, side, groups);
    }
  }
  if (x[1] != TP_UNKNOWN_DIM && !Compatible(x[1] / groups, w[1])) {
    return Invalid(
        "x of shape {} has {} channels{}, but w of shape {} is for {}",
        ShapeText(x), x[1] / groups,
        groups > 1 ? fmt::format(" in each of {} groups", groups) : "",
        ShapeText(w), w[1]);
  }
  const TpTensor* bias = call.inputs[2];
  if (bias == nullptr ||
      (bias->rank == 1 && Compatible(bias->shape[0], w[0]))) {
    return OkStatus();
  }
  return Invalid("bias has shape {}, but w has {} output channels",
                 ShapeText(ShapeOf(*bias)), w[0]);
}

Status ConvShape(Call& call) {
  const Ints x = call.input(0).dims();
  const Ints w = call.input(1).dims();
  if (x.size() < 3 || w.size() != x.size()) {
    return Invalid(
        "x must be (batch, channels, ...) and w (out, channels / groups, ...), "
        "both of one rank from 3 on, but they have shapes {} and {}",
        ShapeText(x), ShapeText(w));
  }
  TP_RETURN_IF_ERROR(CheckChannels(call));
  if (Contains(w.subspan(2), 0)) {
    return Invalid("w of shape {} has an empty window", ShapeText(w));
  }
  const int64_t rank = std::ssize(x) - 2;
  for (const size_t i : {kSteps, kDilation, kSpacing}) {
    TP_RETURN_IF_ERROR(CanonicalList(call, i, rank, 1));
  }
  TP_RETURN_IF_ERROR(CanonicalPadding(call, kSides, rank, -kMostSteps));
  call.shape() = {x[0], w[0]};
  return ConvWindows(call).Count(x, call.shape());
}

// The windows are whole. Channels correspond within each group.
void ConvAxes(Axes& axes) {
  enum : uint8_t { kBatch, kIn, kOut };
  const int64_t groups = axes.call.attrs[kGroups].i;
  axes.input(0)[0] = axes.result()[0] = {kBatch, 1};
  axes.input(0)[1] = {kIn, groups};
  axes.input(1)[1] = {kIn, 1};
  axes.input(1)[0] = axes.result()[1] = {kOut, groups};
  for (TpAxis& bias : axes.input(2)) bias = {kOut, groups};
}

// A matrix product for each group and part of the taps.
Expr Conv(const Scope& s) {
  const Ints shape = s.call.shape();
  if (!IsKnown(s.input(0).dims()) || !IsKnown(s.input(1).dims())) {
    return Declined();
  }
  const Windows windows = ConvWindows(s.call);
  const WindowReader reader(s, windows);
  const int64_t groups = s.attr(kGroups).i;
  const int64_t channels = s.input(1).dims()[1];
  const int64_t places = CountOf(shape.subspan(2));
  const auto reshaped = [&](const Expr& x, const Dims& to) {
    return s.Run<"reshape">({x}, {Ints(to)});
  };
  const Expr x = reader.Flatten(s.WideInput(0), {});
  const Expr w =
      reshaped(s.WideInput(1), {shape[1], channels, CountOf(windows.size)});
  Expr y;
  for (const WindowReader::Taps taps : reader.parts()) {
    const int64_t depth = channels * (taps.last - taps.first);
    const Expr term = s.Run<"matmul">(
        {reshaped(s.Between(w, 2, taps.first, taps.last),
                  {groups, shape[1] / groups, depth}),
         reshaped(reader.Read(x, taps), {shape[0], groups, depth, places})});
    y = taps.first == 0 ? term : y + term;
  }
  if (s.has(2)) y = y + reshaped(s.WideInput(2), {groups, -1, 1});
  return s.Narrow(reshaped(y, ToDims(shape)));
}

Expr SwapLeading(const Scope& s, const Expr& x) {
  return s.Run<"moveaxis">({x}, {0, 1});
}

// From (groups * a, b, ...) to (groups * b, a, ...). On a composite device, a
// or b may be unknown; with one group, both may.
Expr SwapWithinGroups(const Scope& s, const Expr& x, int64_t groups) {
  if (groups == 1 || !x.present()) return SwapLeading(s, x);
  Dims shape = ToDims(x.dims());
  if (shape[0] == TP_UNKNOWN_DIM && shape[1] == TP_UNKNOWN_DIM) {
    return Invalid(
        "with groups, only one of the batch, the input channels and the output "
        "channels may differ between the components; unpack the tensors");
  }
  const int64_t a = shape[0] == TP_UNKNOWN_DIM ? -1 : shape[0] / groups;
  shape[0] = a;
  shape.insert(shape.begin(), groups);
  const Expr swapped =
      s.Run<"moveaxis">({s.Run<"reshape">({x}, {Ints(shape)})}, {1, 2});
  shape.erase(shape.begin());
  shape[0] = shape[1] == TP_UNKNOWN_DIM ? -1 : groups * shape[1];
  shape[1] = a;
  return s.Run<"reshape">({swapped}, {Ints(shape)});
}

Expr ConvBackward(const Backward& b) {
  const Expr g = b.cotangent();
  const Ints x = b.input(0).dims();
  Dims spatial = AllAxes(g.rank());
  spatial.erase(spatial.begin(), spatial.begin() + 2);
  if (b.wrt == 2) {
    spatial.insert(spatial.begin(), 0);
    return b.Run<"sum">({g}, {Ints(spatial)});
  }
  if (Contains(x, 0) || Contains(g.dims(), 0)) return b.ZerosLike(b.own());
  if (!IsKnown(x.subspan(2)) || !IsKnown(b.input(1).dims().subspan(2))) {
    return UnevenPlanes();
  }
  const Windows windows = ConvWindows(b.call);
  Dims padding;
  for (size_t i = 0; i < windows.rank(); ++i) {
    // The spans of the input's elements and of the windows' starts.
    const int64_t input = (x[i + 2] - 1) * windows.spacing[i] + 1;
    const int64_t starts = (g.dims()[i + 2] - 1) * windows.stride[i] + 1;
    const int64_t reach = windows.extent(i) - 1;
    const int64_t low = windows.low(i);
    padding.push_back(b.wrt == 0 ? reach - low : low);
    padding.push_back(b.wrt == 0 ? input + low - starts
                                 : starts + reach - input - low);
  }
  const Attr groups = b.attr(kGroups);
  if (b.wrt == 0) {
    const Expr w = SwapWithinGroups(b, b.input(1), groups.i);
    return b.Run<"nn.conv">({g, b.Run<"flip">({w}, {Ints(spatial)})},
                            {b.attr(kSpacing), Ints(padding), b.attr(kDilation),
                             groups, b.attr(kSteps)});
  }
  // The batch takes the place of the channels, and g that of the window.
  const Expr images =
      SwapLeading(b, SwapWithinGroups(b, SwapLeading(b, b.input(0)), groups.i));
  return SwapLeading(
      b, b.Run<"nn.conv">({images, SwapLeading(b, g)},
                          {b.attr(kDilation), Ints(padding), b.attr(kSteps),
                           groups, b.attr(kSpacing)}));
}

constexpr OpDef kConvolution[] = {
    {.signature = "nn.conv(x, w, /, bias = None, *, stride: ints = 1, "
                  "padding: ints = 0, dilation: ints = 1, groups: int = 1, "
                  "input_dilation: ints = 1)",
     .doc = "The cross-correlation of x, (batch, channels, ...), with w, (out, "
            "channels / groups, ...), plus bias, (out,). x is dilated and then "
            "padded with zeros; negative padding crops.",
     .accepts = kFloats,
     .shape = ConvShape,
     .axes = ConvAxes,
     .decompose = UnlessEmpty<Conv>,
     .derivative = {ConvBackward, kReadsOtherInputs},
     .samples = "[1, 2, 5] [3, 2, 2] [3]; "
                "[2, 2, 4] [4, 1, 2] None stride=[2] padding=[1] groups=2; "
                "[1, 1, 3, 4] [2, 1, 2, 2] [2] stride=[1, 2] "
                "padding=[2, -1, 0, 1] dilation=[2, 1] input_dilation=[2, 3]; "
                "[2, 5, 9, 11] [7, 5, 3, 3] [7] padding=[1]; "
                "[2, 6, 8, 7] [6, 1, 3, 3] None stride=[2] padding=[1] "
                "groups=6; [3, 17, 4, 5] [9, 17, 1, 1] [9]; "
                "[3, 2, 8, 8] [4, 2, 4, 4] None padding=[1, 0, 1, 0] "
                "dilation=[2]; [1, 2, 3, 4, 5] [2, 2, 2, 1, 3] None; "
                "[0, 2, 5] [3, 2, 2] [3]; [2, 0, 5] [3, 0, 2] [3]; "
                "[1, 1, 65537] [2, 1, 3] None",
     .tolerance = 32,
     .traits = TP_TRAIT_SUMS_TERMS | TP_TRAIT_FINITE_INPUTS |
               TP_TRAIT_MULTIPLIES_MATRICES,
     .cost = TP_COST_UNKNOWN},
};

}  // namespace

std::span<const OpDef> ConvolutionOps() { return kConvolution; }

}  // namespace tensorplug
