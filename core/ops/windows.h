// The windows that convolution and pooling slide over an input of shape
// (batch, channels, ...). The axes after the first two are the spatial ones.

#pragma once

#include <vector>

#include "core/ops/expr.h"

namespace tensorplug {

// The most that a window, a stride, a dilation or a padding may be.
inline constexpr int64_t kMostSteps = int64_t{1} << 40;

// Makes attribute `i` a list of `count` numbers, none below `least`. A single
// number stands for all.
Status CanonicalList(Call& call, size_t i, int64_t count, int64_t least);
// Makes attribute `i` a low and a high amount for each of `count` axes. One for
// each axis, or a single one, stands for both sides.
Status CanonicalPadding(Call& call, size_t i, int64_t count, int64_t least);

// The length of an axis once its elements are `spacing` apart and it is padded.
StatusOr<int64_t> PaddedLength(Ints shape, int64_t axis, int64_t low,
                               int64_t high, int64_t spacing);

// The error of a derivative whose spatial axes are not all known.
Status UnevenPlanes();

// Each list is canonical, and is about the spatial axes. A tap is one place in
// the window.
struct Windows {
  size_t rank() const { return size.size(); }
  int64_t low(size_t i) const { return padding[2 * i]; }
  int64_t high(size_t i) const { return padding[2 * i + 1]; }
  // From the first tap to the last, both included.
  int64_t extent(size_t i) const { return (size[i] - 1) * dilation[i] + 1; }

  // Appends how many windows fit along each spatial axis of `shape`.
  Status Count(Ints shape, Dims& counts) const;

  Ints size;
  Ints stride;
  Ints padding;
  Ints dilation;
  Dims spacing = Dims(size.size(), 1);  // Of the input's elements.
};

// Reads the elements of the windows, a few taps at a time, so that no tensor is
// as large as the window times the input. All shapes must be known.
class WindowReader {
 public:
  struct Taps {
    int64_t first;
    int64_t last;
  };

  // The scope's call has an input 0 and a result of the windows' shapes.
  WindowReader(const Scope& s, const Windows& windows);

  // `x`, whose last axes are the spatial ones, with those padded and flattened.
  Expr Flatten(const Expr& x, const Expr& fill) const;
  // Of a flattened tensor, with two last axes: the taps and the windows.
  Expr Read(const Expr& flat, Taps taps) const;

  // All the taps, in row-major order.
  const std::vector<Taps>& parts() const { return parts_; }

 private:
  const Scope& s_;
  const Windows& windows_;
  int64_t plane_ = 1;  // The elements in the padded spatial axes.
  // Where each window starts in those, and how far each tap is from the start.
  // Absent if there is one tap, and a window for every element.
  Expr starts_;
  Expr taps_;
  std::vector<Taps> parts_;
};

}  // namespace tensorplug
