// Turns the op table's samples into calls with values.

#ifndef TENSORPLUG_TESTS_CONFORMANCE_TRIAL_H_
#define TENSORPLUG_TESTS_CONFORMANCE_TRIAL_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tests/conformance/accuracy.h"
#include "tests/conformance/fill.h"
#include "tests/conformance/layout.h"

namespace tp::conformance {

// A recipe for one call. The same recipe always gives the same values.
struct Trial {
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
  // The place in kLayouts of the first input's layout; the others have the next
  // ones. All are dense without it.
  std::optional<size_t> first_layout;
  uint64_t donated = 0;  // As in TpCall.
  size_t skip = 0;       // The values start this far into their sequence.
  bool jitted = false;
};

// One plain trial for each of the op's samples that is defined for `dtype`,
// smallest first.
std::vector<Trial> Samples(const TpOp& op, DLDataType dtype);

// The trial itself, then with other values, layouts and donation.
std::vector<Trial> Variations(const Trial& sample, bool strided);

}  // namespace tp::conformance

#endif  // TENSORPLUG_TESTS_CONFORMANCE_TRIAL_H_
