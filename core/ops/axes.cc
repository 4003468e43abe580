#include "core/ops/axes.h"

namespace tensorplug {

Axes::Axes(const Call& call) : call(call) {
  for (const TpTensor* input : call.inputs) {
    starts_.push_back(starts_.back() + (input != nullptr ? input->rank : 0));
  }
  for (const Result& result : call.results) {
    starts_.push_back(starts_.back() + result.shape.size());
  }
  axes_.assign(starts_.back(), {TP_AXIS_WHOLE, 1});
}

void Axes::From(std::span<TpAxis> axes, int64_t first) {
  for (TpAxis& axis : axes) axis.label = static_cast<int32_t>(first++);
}

void Axes::Replace(int64_t label, int32_t other) {
  for (TpAxis& axis : axes_) {
    if (axis.label == label) axis.label = other;
  }
}

void AlignedAxes(Axes& axes) {
  const int64_t rank = std::ssize(axes.result());
  for (size_t i = 0; i < axes.call.inputs.size(); ++i) {
    Axes::UpTo(axes.input(i), rank);
  }
  for (size_t i = 0; i < axes.call.results.size(); ++i) {
    Axes::UpTo(axes.result(i), rank);
  }
}

void AxesOfParts(Axes& axes) {
  for (TpAxis& axis : axes.all()) axis.label = TP_AXIS_DECOMPOSE;
}

}  // namespace tensorplug
