#include "tests/conformance/layout.h"

#include <algorithm>
#include <numeric>

namespace tp::conformance {
namespace {

bool HasRows(const Array& array) {
  return !array.shape.empty() && array.size() > 0;
}

// Interleaves the array with other values along a new axis, and selects it.
Tensor Embedded(const Array& array, int axis, const Device& device) {
  constexpr uint64_t kOtherSeed = 1000;
  const Tensor both = Op("stack")(
      {Upload(Noise(array.dtype, array.shape, kOtherSeed), Reference()),
       Upload(array, Reference())},
      {axis});
  return Op("select")({Upload(Download(both), device)}, {axis, 1});
}

// Applies `op` on the host and again on the device, which gives a view with the
// original values. `op` must be its own inverse.
Tensor Twice(const Op& op, const Attr& attr, const Array& array,
             const Device& device) {
  const Array once = Download(op({Upload(array, Reference())}, {attr}));
  return op({Upload(once, device)}, {attr});
}

}  // namespace

const char* LayoutName(Layout layout) {
  constexpr std::array kNames = {"dense",    "offset",     "spaced",
                                 "reversed", "transposed", "repeated"};
  return kNames.at(static_cast<size_t>(layout));
}

Array Fitted(Array array, Layout layout) {
  if (layout != Layout::kRepeated || !HasRows(array)) return array;
  const size_t row = array.bytes.size() / array.shape[0];
  for (size_t i = row; i < array.bytes.size(); ++i) {
    array.bytes[i] = array.bytes[i - row];
  }
  return array;
}

Tensor UploadAs(const Array& array, Layout layout, const Device& device) {
  switch (layout) {
    case Layout::kDense:
      break;
    case Layout::kOffset:
      return Embedded(array, 0, device);
    case Layout::kSpaced:
      return Embedded(array, -1, device);
    case Layout::kReversed:
      return Twice(Op("flip"), {}, array, device);
    case Layout::kTransposed: {
      Shape axes(array.shape.size());
      std::iota(axes.rbegin(), axes.rend(), 0);
      return Twice(Op("permute_dims"), axes, array, device);
    }
    case Layout::kRepeated: {
      if (!HasRows(array)) break;
      Array row(array.dtype, {array.shape.begin() + 1, array.shape.end()});
      std::copy_n(array.bytes.begin(), row.bytes.size(), row.bytes.begin());
      return Op("broadcast_to")({Upload(row, device)}, {array.shape});
    }
  }
  return Upload(array, device);
}

}  // namespace tp::conformance
