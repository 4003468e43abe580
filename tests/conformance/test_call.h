// Turns the op table's samples into calls with values.

#ifndef TENSORPLUG_TESTS_CONFORMANCE_TEST_CALL_H_
#define TENSORPLUG_TESTS_CONFORMANCE_TEST_CALL_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tests/conformance/accuracy.h"
#include "tests/conformance/fill.h"
#include "tests/conformance/layout.h"

namespace tp::conformance {

// One call of an op on which a device is checked: shapes and attributes from
// the op's samples, and a choice of values, layouts and donation. It holds no
// data. Make generates the inputs, the same ones every time, so a failing call
// can be repeated with smaller shapes to find the least that still fails.
struct TestCall {
  // The most elements in an input or in a shape attribute.
  int64_t Size() const;
  bool Donates(size_t input) const {
    return input < 64 && (donated >> input & 1) != 0;
  }
  Layout LayoutOf(size_t input) const;
  Arguments Make() const;
  std::string Text(const Arguments& arguments) const;

  const TpOp* op;
  DLDataType dtype;  // Of the operands or, with none, of the result.
  std::vector<std::optional<Shape>> shapes;
  std::vector<TpAttr> attrs;
  Fill fill = Fill::kSigned;
  // The index in kLayouts of the first input's layout. Each further input has
  // the next layout. If it is empty, all inputs are dense.
  std::optional<size_t> first_layout;
  uint64_t donated = 0;  // As in TpCall.
  size_t skip = 0;       // The values start this far into their sequence.
  bool jitted = false;
};

// One plain call for each of the op's samples that is defined for `dtype`,
// smallest first.
std::vector<TestCall> Samples(const TpOp& op, DLDataType dtype);

// The call itself, then with other values, layouts and donation.
std::vector<TestCall> Variations(const TestCall& sample, bool strided);

}  // namespace tp::conformance

#endif  // TENSORPLUG_TESTS_CONFORMANCE_TEST_CALL_H_
