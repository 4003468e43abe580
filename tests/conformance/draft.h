// What a family of ops needs to make a valid call from a few drawn lengths.

#ifndef TENSORPLUG_TESTS_CONFORMANCE_DRAFT_H_
#define TENSORPLUG_TESTS_CONFORMANCE_DRAFT_H_

#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "tests/conformance/test_call.h"

namespace tp::conformance {

// A call that a function of forms.h is filling in. Its random choices follow
// from `seed`.
struct Draft {
  // A shape, and the axis of it that an op works along.
  struct Line {
    // The shape with `lengths` in place of that axis.
    Shape With(const Shape& lengths) const;
    int64_t length() const { return shape[axis]; }

    Shape shape;
    int64_t axis;
  };

  // A random number from 0 to `bound` - 1.
  int64_t Below(int64_t bound);
  bool Coin() { return Below(2) == 0; }
  template <typename T>
  T OneOf(std::initializer_list<T> choices) {
    return choices.begin()[Below(std::ssize(choices))];
  }
  Shape Permutation(size_t size);

  // The axes to use for `length`. That is one axis, or perhaps none if the
  // length is 1. In a call of high rank, it is several short axes instead.
  Shape Axes(int64_t length);
  // All the lengths, or else a shape of high rank.
  Shape AnyShape();
  // From the first three lengths: before the axis, along it, and after it.
  Line AnyLine();
  // A shape that broadcasts to `shape`.
  Shape Broadcast(Shape shape);

  bool Is(std::string_view name) const { return call.op->name == name; }
  void Input(const Shape& shape) { call.shapes.emplace_back(shape); }
  void MaybeInput(const Shape& shape) {
    call.shapes.emplace_back();
    if (Coin()) call.shapes.back() = shape;
  }
  // Does nothing if this op of the family has no such attribute.
  void Set(std::string_view name, const Attr& value) { call.Set(name, value); }

  TestCall call;
  Shape lengths;
  uint64_t seed;
  size_t high_rank = 0;  // If not 0, the rank to aim at, in place of `lengths`.
  // The number of the one choice that is to differ from what the seed gives.
  size_t changed = SIZE_MAX;
  size_t choices = 0;  // How many were made.
};

// The shapes, end to end.
Shape Joined(std::initializer_list<Shape> parts);

}  // namespace tp::conformance

#endif  // TENSORPLUG_TESTS_CONFORMANCE_DRAFT_H_
