#include "tests/conformance/draft.h"

#include <algorithm>
#include <numeric>

namespace tp::conformance {

Shape Draft::Line::With(const Shape& lengths) const {
  return Joined({{shape.begin(), shape.begin() + axis},
                 lengths,
                 {shape.begin() + axis + 1, shape.end()}});
}

int64_t Draft::Below(int64_t bound) {
  const uint64_t bits = Hash(choices, seed) / 2 + (choices == changed ? 1 : 0);
  ++choices;
  return static_cast<int64_t>(bits % bound);
}

Shape Draft::Permutation(size_t size) {
  Shape order(size);
  std::iota(order.begin(), order.end(), 0);
  for (int64_t i = 1; i < std::ssize(order); ++i) {
    std::swap(order[i], order[Below(i + 1)]);
  }
  return order;
}

Shape Draft::Axes(int64_t length) {
  if (high_rank == 0) return length == 1 && Coin() ? Shape() : Shape{length};
  Shape axes(high_rank - 2);
  for (int64_t& each : axes) each = OneOf({2, 2, 2, 2, 3, 1});
  return axes;
}

Shape Draft::AnyShape() {
  if (high_rank > 0) return Joined({Axes(1), {2 + Below(2), 2 + Below(2)}});
  if (lengths.size() > 2 && lengths[0] == 1) {
    return {lengths.begin() + 1, lengths.end()};
  }
  return lengths;
}

Draft::Line Draft::AnyLine() {
  if (high_rank > 0) return {AnyShape(), Below(static_cast<int>(high_rank))};
  const Shape before = Axes(lengths[0]);
  const Shape shape = Joined({before, {lengths[1]}, Axes(lengths[2])});
  // With no long axis to aim at, two calls may differ in nothing but the axis.
  const bool any_axis = std::ranges::max(shape) < 10;
  return {shape, any_axis ? Below(std::ssize(shape)) : std::ssize(before)};
}

Shape Draft::Broadcast(Shape shape) {
  const int64_t form = high_rank > 0 ? 1 + Below(4) : Below(5);
  if (form == 0) return {};
  if (form == 1) return shape;
  for (int64_t& length : shape) {
    if (Coin()) length = 1;
  }
  if (Coin()) {
    shape.erase(shape.begin(),
                std::ranges::find_if(shape, [](auto n) { return n != 1; }));
  }
  return shape;
}

Shape Joined(std::initializer_list<Shape> parts) {
  Shape whole;
  for (const Shape& part : parts) {
    whole.insert(whole.end(), part.begin(), part.end());
  }
  return whole;
}

}  // namespace tp::conformance
