#include "core/ops/windows.h"

#include <algorithm>

namespace tensorplug {
namespace {

Status CheckAmounts(const Call& call, size_t i, int64_t least) {
  const Ints given = IntsOf(call.attrs[i]);
  for (const int64_t amount : given) {
    if (amount >= least && amount <= kMostSteps) continue;
    return Invalid(
        "{} must be at {} {}, but is {}", call.op->signature.attrs[i]->name,
        amount < least ? "least" : "most", amount < least ? least : kMostSteps,
        given.size() == 1 ? fmt::to_string(amount) : TupleText(given));
  }
  return OkStatus();
}

Status WrongLength(const Call& call, size_t i, int64_t count) {
  return Invalid(
      "{} {} does not match the {} {} that it applies to in shape {}",
      call.op->signature.attrs[i]->name, TupleText(IntsOf(call.attrs[i])),
      count, count == 1 ? "axis" : "axes", ShapeText(call.input(0).dims()));
}

// The offsets of the points of a grid, in row-major order.
Expr GridOffsets(const Scope& s, Ints counts, Ints steps) {
  Expr offsets;
  for (size_t i = 0; i < counts.size(); ++i) {
    const Expr line =
        s.Run<"arange">({}, {0, counts[i] * steps[i], steps[i], kInt64});
    offsets =
        i == 0 ? line : s.Flat(s.Run<"expand_dims">({offsets}, {1}) + line);
  }
  return offsets;
}

}  // namespace

Status CanonicalList(Call& call, size_t i, int64_t count, int64_t least) {
  TP_RETURN_IF_ERROR(CheckAmounts(call, i, least));
  const Ints given = IntsOf(call.attrs[i]);
  if (std::ssize(given) == count) return OkStatus();
  if (given.size() != 1) return WrongLength(call, i, count);
  call.SetInts(i, Dims(count, given[0]));
  return OkStatus();
}

Status CanonicalPadding(Call& call, size_t i, int64_t count, int64_t least) {
  if (std::ssize(IntsOf(call.attrs[i])) == 2 * count) {
    return CheckAmounts(call, i, least);
  }
  TP_RETURN_IF_ERROR(CanonicalList(call, i, count, least));
  Dims sides;
  for (const int64_t amount : IntsOf(call.attrs[i])) {
    sides.insert(sides.end(), 2, amount);
  }
  call.SetInts(i, sides);
  return OkStatus();
}

StatusOr<int64_t> PaddedLength(Ints shape, int64_t axis, int64_t low,
                               int64_t high, int64_t spacing) {
  if (shape[axis] == TP_UNKNOWN_DIM) return TP_UNKNOWN_DIM;
  int64_t length = std::max<int64_t>(shape[axis] - 1, 0);
  TP_RETURN_IF_ERROR(Multiply(length, spacing));
  TP_RETURN_IF_ERROR(Lengthen(length, 1 + std::abs(low) + std::abs(high)));
  length += low + high - std::abs(low) - std::abs(high) - (shape[axis] == 0);
  if (length >= 0) return length;
  return Invalid("padding ({}, {}) crops more than all of axis {} of shape {}",
                 low, high, axis, ShapeText(shape));
}

Status UnevenPlanes() {
  return Invalid(
      "only the batch and the channels may differ between the components; "
      "unpack the tensors");
}

Status Windows::Count(Ints shape, Dims& counts) const {
  Dims padded;
  for (size_t i = 0; i < rank(); ++i) {
    const auto axis = static_cast<int64_t>(i + 2);
    TP_ASSIGN_OR_RETURN(const int64_t length,
                        PaddedLength(shape, axis, low(i), high(i), spacing[i]));
    padded.push_back(length);
    if (length == TP_UNKNOWN_DIM || size[i] == TP_UNKNOWN_DIM) {
      counts.push_back(TP_UNKNOWN_DIM);
    } else if (length > 0 && size[i] - 1 <= (length - 1) / dilation[i]) {
      counts.push_back((length - extent(i)) / stride[i] + 1);
    } else {
      return Invalid(
          "a window of {}{} does not fit axis {} of shape {}, which is {} long "
          "with its padding",
          size[i],
          dilation[i] > 1 ? fmt::format(" with dilation {}", dilation[i]) : "",
          axis, ShapeText(shape), length);
    }
  }
  return Prefixed("the padded input", CheckSize(padded, kInt64));
}

WindowReader::WindowReader(const Scope& s, const Windows& windows)
    : s_(s), windows_(windows) {
  const Ints input = s.call.input(0).dims();
  const Ints counts = Ints(s.call.shape()).subspan(2);
  Dims strides(windows.rank());
  Dims dilations(windows.rank());
  for (size_t i = windows.rank(); i-- > 0;) {
    // A step that is never taken could overflow.
    strides[i] = counts[i] > 1 ? plane_ * windows.stride[i] : 1;
    dilations[i] = windows.size[i] > 1 ? plane_ * windows.dilation[i] : 1;
    plane_ *= *PaddedLength(input, static_cast<int64_t>(i + 2), windows.low(i),
                            windows.high(i), windows.spacing[i]);
  }
  const int64_t taps = CountOf(windows.size);
  if (taps > 1 || CountOf(counts) != plane_) {
    starts_ = GridOffsets(s, counts, strides);
    taps_ =
        s.Run<"expand_dims">({GridOffsets(s, windows.size, dilations)}, {1});
  }
  // Each part reads about twice as many elements as the input has, or a small
  // fixed number if that is more.
  constexpr int64_t kSmallPart = int64_t{1} << 18;
  const int64_t room = std::max(
      plane_, kSmallPart / std::max<int64_t>(CountOf(input.first(2)), 1));
  const int64_t step = std::max<int64_t>(room / CountOf(counts), 1) * 2;
  for (int64_t first = 0; first < taps; first += step) {
    parts_.push_back({first, std::min(first + step, taps)});
  }
}

Expr WindowReader::Flatten(const Expr& x, const Expr& fill) const {
  if (!x.present()) return x;
  Dims shape = ToDims(x.dims().first(x.rank() - windows_.rank()));
  Dims low(shape.size(), 0);
  Dims high = low;
  Dims interior = low;
  bool pads = false;
  for (size_t i = 0; i < windows_.rank(); ++i) {
    low.push_back(windows_.low(i));
    high.push_back(windows_.high(i));
    interior.push_back(windows_.spacing[i] - 1);
    pads |= (low.back() | high.back() | interior.back()) != 0;
  }
  const Expr padded =
      pads ? s_.Run<"pad">({x, fill}, {Ints(low), Ints(high), Ints(interior)})
           : x;
  shape.push_back(plane_);
  return s_.Run<"reshape">({padded}, {Ints(shape)});
}

Expr WindowReader::Read(const Expr& flat, Taps taps) const {
  if (taps_.value().ok() && !taps_.present()) {
    return s_.Run<"expand_dims">({flat}, {-2});
  }
  const Expr places = s_.Between(taps_, 0, taps.first, taps.last) + starts_;
  return s_.Run<"take">({flat, places}, {-1});
}

}  // namespace tensorplug
