#include "plugins/cpu/compile/operand.h"

#include <algorithm>

namespace tp::cpu {

Operand Operand::Dense(int32_t buffer, DLDataType dtype, Ints shape) {
  Operand dense = {buffer, dtype, 0, {shape.begin(), shape.end()}};
  dense.strides.resize(shape.size());
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    dense.strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return dense;
}

View Operand::At(std::byte* data) const {
  View view(data, SizeOf(dtype));
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    view.Append(shape[axis], strides[axis]);
  }
  return view;
}

int64_t Operand::Repeats(int64_t total) const {
  View view = At(nullptr);
  const int64_t times = view.last().stride == 0 ? view.PopAxis().length : 1;
  return offset == 0 && view.is_dense() && view.count() == total ? times : 0;
}

Operand Operand::Broadcast(Ints to) const {
  Operand result = {buffer, dtype, offset, {to.begin(), to.end()}};
  result.strides.resize(to.size());
  const size_t added = to.size() - shape.size();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1) result.strides[added + axis] = strides[axis];
  }
  return result;
}

bool Operand::HasLayoutOf(const Operand& other) const {
  if (offset != other.offset || shape != other.shape) return false;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && strides[axis] != other.strides[axis]) return false;
  }
  return true;
}

Operand Operand::Unbroadcast() const {
  Operand result = *this;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (strides[axis] == 0 && shape[axis] > 1) result.shape[axis] = 1;
  }
  return result;
}

Operand Operand::Permuted(Ints axes) const {
  Operand result = *this;
  for (size_t i = 0; i < axes.size(); ++i) {
    result.shape[i] = shape[axes[i]];
    result.strides[i] = strides[axes[i]];
  }
  return result;
}

Operand Operand::Sliced(Ints start, Ints step, Ints to) const {
  if (CountOf(to) == 0) return Dense(buffer, dtype, to);
  Operand result = {buffer, dtype, offset, {to.begin(), to.end()}, strides};
  for (size_t axis = 0; axis < to.size(); ++axis) {
    result.offset += start[axis] * strides[axis];
    result.strides[axis] *= step[axis];
  }
  return result;
}

// View merges the axes into the longest runs that are evenly spaced in memory.
// Each new axis must lie within one such run.
std::optional<Operand> Operand::Reshaped(Ints to) const {
  Operand result = Dense(buffer, dtype, to);
  if (count() == 0) return result;
  result.offset = offset;
  View runs = At(nullptr);
  View::Axis rest = runs.PopAxis();
  for (size_t axis = to.size(); axis-- > 0;) {
    if (rest.length == 1) rest = runs.PopAxis();
    if (rest.length % to[axis] != 0) return std::nullopt;
    result.strides[axis] = rest.stride / SizeOf(dtype);
    rest = {rest.length / to[axis], rest.stride * to[axis]};
  }
  return result;
}

}  // namespace tp::cpu
