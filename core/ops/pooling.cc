// The maximum and the sum over windows.

#include <algorithm>
#include <limits>

#include "core/ops/backward.h"
#include "core/ops/rules.h"
#include "core/ops/windows.h"

namespace tensorplug {
namespace {

Windows PoolWindows(const Call& call) {
  return {IntsOf(call.attrs[0]), IntsOf(call.attrs[1]), IntsOf(call.attrs[2]),
          IntsOf(call.attrs[3])};
}

// A convolution's window is bounded by the size of its weights. A pool has no
// weights, so its window needs a limit of its own.
Status CheckTaps(Ints window) {
  constexpr int64_t kMostTaps = int64_t{1} << 31;
  int64_t room = kMostTaps;
  for (const int64_t size : window) room /= size;
  if (room > 0) return OkStatus();
  return Invalid("window {} has more than 2^31 places", TupleText(window));
}

Status PoolShape(Call& call) {
  const Ints x = call.input(0).dims();
  if (x.size() < 3) {
    return Invalid("x must be (batch, channels, ...), but has shape {}",
                   ShapeText(x));
  }
  if (call.attrs[1].kind == TP_NONE) call.SetInts(1, IntsOf(call.attrs[0]));
  const int64_t rank = std::ssize(x) - 2;
  for (const size_t i : {0, 1, 3}) {
    TP_RETURN_IF_ERROR(CanonicalList(call, i, rank, 1));
  }
  TP_RETURN_IF_ERROR(CanonicalPadding(call, 2, rank, 0));
  TP_RETURN_IF_ERROR(CheckTaps(IntsOf(call.attrs[0])));
  call.shape() = {x[0], x[1]};
  return PoolWindows(call).Count(x, call.shape());
}

// Padding takes no part in a maximum, so a window must reach past it.
Status MaxPoolShape(Call& call) {
  TP_RETURN_IF_ERROR(PoolShape(call));
  const Windows windows = PoolWindows(call);
  for (size_t i = 0; i < windows.rank(); ++i) {
    if (call.shape()[i + 2] != TP_UNKNOWN_DIM &&
        std::max(windows.low(i), windows.high(i)) >= windows.extent(i)) {
      return Invalid(
          "padding ({}, {}) of axis {} must be less than the {} that a window "
          "spans",
          windows.low(i), windows.high(i), i + 2, windows.extent(i));
    }
  }
  return OkStatus();
}

Expr Lowest(DLDataType dtype) {
  if (dtype.code == kDLUInt) return 0;
  if (dtype.code == kDLInt) return INT64_MIN >> (64 - dtype.bits);
  return -std::numeric_limits<double>::infinity();
}

// Reduces what `read` gives for each part of the taps, and combines those.
template <OpName Reduce, OpName Combine>
Expr OverTaps(const Scope& s, const WindowReader& reader, const auto& read) {
  Expr total;
  for (const WindowReader::Taps taps : reader.parts()) {
    const Expr part = s.Run<Reduce>({read(taps)}, {2});
    total = taps.first == 0 ? part : s.Run<Combine>({total, part});
  }
  return s.Run<"reshape">({total}, {Ints(s.call.shape())});
}

template <OpName Reduce, OpName Combine>
Expr Pool(const Scope& s, const Expr& x, const Expr& fill) {
  if (!IsKnown(s.call.shape())) return Declined();
  const Windows windows = PoolWindows(s.call);
  const WindowReader reader(s, windows);
  const Expr flat = reader.Flatten(x, fill);
  return OverTaps<Reduce, Combine>(
      s, reader, [&](auto taps) { return reader.Read(flat, taps); });
}

Expr MaxPool(const Scope& s) {
  return Pool<"max", "maximum">(s, s.input(0), Lowest(s.call.dtype()));
}

Expr SumPool(const Scope& s) {
  return s.Narrow(Pool<"sum", "add">(s, s.WideInput(0), {}));
}

// The least index, among those of the elements that equal the maximum.
Expr ArgmaxPool(const Scope& s) {
  const Ints shape = s.call.shape();
  if (!IsKnown(shape)) return Declined();
  const Expr x = s.input(0);
  const Windows windows = PoolWindows(s.call);
  const WindowReader reader(s, windows);
  const Ints plane = x.dims().subspan(2);
  const int64_t none = CountOf(plane);
  const Expr indices =
      reader.Flatten(s.Run<"reshape">({s.Iota(none, kInt64)}, {plane}), none);
  const Expr flat = reader.Flatten(x, {});
  const Expr greatest = s.Run<"reshape">(
      {s.RunAll(BuiltIn<"nn.max_pool">(), {&x, 1}, s.call.attrs)[0]},
      {Ints(Dims{shape[0], shape[1], 1, -1})});
  const Expr first = OverTaps<"min", "minimum">(s, reader, [&](auto taps) {
    const Expr values = reader.Read(flat, taps);
    Expr wins = values == greatest;
    if (IsDifferentiable(x.dtype())) wins = wins | s.Run<"isnan">({values});
    return s.Where(wins, reader.Read(indices, taps), none);
  });
  return s.Where(first == none, -1, first);
}

Expr MaxPoolBackward(const Backward& b) {
  const Expr x = b.input(0);
  if (Contains(x.dims(), 0)) return b.ZerosLike(x);
  if (!IsKnown(x.dims().subspan(2))) return UnevenPlanes();
  Expr indices =
      b.RunAll(BuiltIn<"nn.argmax_pool">(), {&x, 1}, b.call.attrs)[0];
  Expr g = b.cotangent();
  // Only a dilated window can step over every element.
  if (std::ranges::max(PoolWindows(b.call).dilation) > 1) {
    g = b.Where(indices < 0, 0, g);
  }
  const auto planes = [&](const Expr& y) {
    return b.Run<"reshape">({y},
                            {Ints(Dims{-1, CountOf(y.dims().subspan(2))})});
  };
  if (!indices.present()) return indices;
  return b.ReshapeLike(
      b.Run<"scatter_add_along_axis">(
          {planes(b.Wide(b.ZerosLike(x))), planes(indices), planes(g)}),
      x);
}

// Adds each element of `g` to the places of its window along spatial axis `i`,
// by listing all those places.
Expr SpreadByIndices(const Backward& b, const Expr& g, size_t i) {
  const Windows windows = PoolWindows(b.call);
  const auto axis = static_cast<int64_t>(i + 2);
  const int64_t end = windows.low(i) + b.input(0).dims()[axis];
  const Expr starts = b.Iota(b.call.shape()[axis], kInt64) * windows.stride[i];
  const Expr places = b.Run<"expand_dims">({starts}, {1}) +
                      b.Iota(windows.size[i], kInt64) * windows.dilation[i];
  Dims added(windows.rank() + 2, 0);
  added[axis] = end + windows.high(i);
  const Expr zeros = b.Run<"pad">({b.Between(g, axis, 0, 0)}, {0, Ints(added)});
  const Expr sums = b.Run<"scatter_add">(
      {zeros, places, b.Run<"expand_dims">({g}, {axis + 1})}, {axis});
  return b.Between(sums, axis, windows.low(i), end);
}

// As SpreadByIndices, but by a transposed convolution with ones. The number of
// channels must be known.
Expr SpreadByConvolution(const Backward& b, const Expr& g, size_t i) {
  const Windows windows = PoolWindows(b.call);
  const Ints x = b.input(0).dims();
  Dims filters(x.size(), 1);
  filters[0] = x[1];
  filters[i + 2] = windows.size[i];
  const int64_t starts = (b.call.shape()[i + 2] - 1) * windows.stride[i] + 1;
  Dims padding(2 * windows.rank(), 0);
  padding[2 * i] = windows.extent(i) - 1 - windows.low(i);
  padding[2 * i + 1] = x[i + 2] + windows.low(i) - starts;
  Dims spacing(windows.rank(), 1);
  spacing[i] = windows.stride[i];
  return b.Run<"nn.conv">(
      {g, b.Run<"ones">({}, {Ints(filters), g.dtype()})},
      {1, Ints(padding), windows.dilation, x[1], Ints(spacing)});
}

// A sum over windows is one along each axis in turn.
Expr SumPoolBackward(const Backward& b) {
  // With more windows on each element, their indices would dwarf the input.
  constexpr int64_t kMostOverlap = 4;
  const Ints x = b.input(0).dims();
  if (Contains(x, 0)) return b.ZerosLike(b.input(0));
  if (!IsKnown(x.subspan(2))) return UnevenPlanes();
  const Windows windows = PoolWindows(b.call);
  Expr g = b.cotangent();
  for (size_t i = windows.rank(); i-- > 0;) {
    const bool overlaps = windows.size[i] > kMostOverlap * windows.stride[i] &&
                          b.call.shape()[i + 2] > kMostOverlap;
    g = overlaps && x[1] != TP_UNKNOWN_DIM ? SpreadByConvolution(b, g, i)
                                           : SpreadByIndices(b, g, i);
  }
  return g;
}

constexpr OpDef Pooling(const char* signature, const char* doc, OpDef def) {
  def.signature = signature;
  def.doc = doc;
  def.samples =
      "[1, 2, 7] window=[2]; "
      "[2, 1, 5, 4] window=[3, 2] stride=[2, 1] padding=[1, 2, 0, 1]; "
      "[1, 2, 9] window=[3] stride=[1] padding=[2] dilation=[2]; "
      "[2, 3, 11, 13] window=[3] stride=[2] padding=[1]; "
      "[2, 5, 7, 7] window=[7]; [1, 2, 4, 3, 5] window=[2, 1, 2]; "
      "[1, 2, 11] window=[5] stride=[1] padding=[1, 2]; "
      "[0, 2, 5] window=[2]; [1, 1, 65537] window=[3] stride=[2]";
  def.cost = TP_COST_UNKNOWN;
  def.axes = [](Axes& axes) {
    Axes::From(axes.input(0).first(2), 0);
    Axes::From(axes.result().first(2), 0);
  };
  return def;
}

#define TP_POOL(name)                                  \
  name "(x, /, window: ints, *, stride: ints = None, " \
       "padding: ints = 0, dilation: ints = 1)"

constexpr OpDef kPooling[] = {
    Pooling(TP_POOL("nn.max_pool"),
            "The greatest element, or NaN, of each window over the axes after "
            "the first two; stride defaults to window. Padding takes no part. "
            "Of equal elements the first gets the gradient.",
            {.accepts = kNumbers,
             .shape = MaxPoolShape,
             .decompose = UnlessEmpty<MaxPool>,
             .derivative = {.rule = MaxPoolBackward,
                            .reads = kReadsOwnInput,
                            .wide = true},
             .traits = TP_TRAIT_EITHER_ZERO}),
    Pooling(TP_POOL("nn.argmax_pool"),
            "Where nn.max_pool first finds each of its results, as an index "
            "into the flattened axes after the first two. A window that holds "
            "only padding gives -1.",
            {.accepts = kNumbers,
             .dtype = WithIndexResult<Promoted>,
             .shape = MaxPoolShape,
             .decompose = UnlessEmpty<ArgmaxPool>}),
    Pooling(TP_POOL("nn.sum_pool"),
            "The sum of each window, as nn.max_pool has them.",
            {.accepts = kFloats,
             .shape = PoolShape,
             .decompose = UnlessEmpty<SumPool>,
             .derivative = {.rule = SumPoolBackward,
                            .reads = kReadsNothing,
                            .linear = true,
                            .wide = true},
             .tolerance = 16,
             .traits = TP_TRAIT_SUMS_TERMS}),
};

#undef TP_POOL

}  // namespace

std::span<const OpDef> PoolingOps() { return kPooling; }

}  // namespace tensorplug
