// How the axes of an op's inputs and results correspond, from which a device
// that splits tensors tells which splits the op keeps. See TpAxis.

#pragma once

#include <vector>

#include "core/ops/call.h"

namespace tensorplug {

// The labels of a bound call. Every axis starts as TP_AXIS_WHOLE.
class Axes {
 public:
  explicit Axes(const Call& call);

  // An absent input has no axes.
  std::span<TpAxis> input(size_t i) { return Of(i); }
  std::span<TpAxis> result(size_t i = 0) { return Of(call.inputs.size() + i); }
  std::span<TpAxis> all() { return axes_; }

  // From labels the axes first, first + 1, and so on. UpTo labels them so that
  // the last has end - 1.
  static void From(std::span<TpAxis> axes, int64_t first);
  static void UpTo(std::span<TpAxis> axes, int64_t end) {
    From(axes, end - std::ssize(axes));
  }
  // Replaces a label wherever it stands.
  void Replace(int64_t label, int32_t other = TP_AXIS_WHOLE);

  const Call& call;

 private:
  std::span<TpAxis> Of(size_t tensor) {
    return all().subspan(starts_[tensor],
                         starts_[tensor + 1] - starts_[tensor]);
  }

  std::vector<TpAxis> axes_;
  std::vector<size_t> starts_ = {0};
};

// The rules that several families share.

// The tensors line up from their last axes. Axis i of the result has label i.
void AlignedAxes(Axes& axes);

// As AlignedAxes, except that the axes listed in attribute I get the label
// kInstead. If the attribute is None, every axis stays TP_AXIS_WHOLE.
template <size_t I, int32_t kInstead = TP_AXIS_WHOLE>
void AllButAxis(Axes& axes) {
  const TpAttr& attr = axes.call.attrs[I];
  if (attr.kind == TP_NONE) return;
  AlignedAxes(axes);
  for (const int64_t axis : attr.kind == TP_INT ? Ints(&attr.i, 1)  //
                                                : IntsOf(attr)) {
    axes.Replace(axis, kInstead);
  }
}

// The op works on the last `kCount` axes of input 0. Its other axes lead each
// result, and are the only ones that correspond.
template <int64_t kCount, int32_t kInstead = TP_AXIS_WHOLE>
void AllButLast(Axes& axes) {
  const std::span<TpAxis> x = axes.input(0);
  const size_t batch = std::max<int64_t>(std::ssize(x) - kCount, 0);
  Axes::From(x.first(batch), 0);
  for (TpAxis& axis : x.subspan(batch)) axis.label = kInstead;
  for (size_t i = 1; i < axes.call.inputs.size(); ++i) {
    for (TpAxis& axis : axes.input(i)) axis.label = kInstead;
  }
  for (size_t i = 0; i < axes.call.results.size(); ++i) {
    Axes::From(axes.result(i).first(batch), 0);
  }
}

// The op keeps splits just as the parts of its decomposition do.
void AxesOfParts(Axes& axes);

}  // namespace tensorplug
