// Which shapes and attributes make sense for each op.

#ifndef TENSORPLUG_TESTS_CONFORMANCE_FAMILIES_H_
#define TENSORPLUG_TESTS_CONFORMANCE_FAMILIES_H_

#include <array>
#include <cstdint>
#include <string_view>

#include "tests/conformance/draft.h"

namespace tp::conformance {

// Ops that take the same kind of arguments.
struct Family {
  std::string_view ops;  // Their names, with spaces between.
  // Gives a call its inputs and attributes, from Draft::lengths.
  void (*complete)(Draft& draft);
  // How long each of those may be, as a power of two, and then zeros. Lengths
  // that kernels tile come after those that they loop over.
  std::array<int, 6> longest;
  // Calls for ParseCalls, which get every kind of values.
  std::string_view for_values;
  // Calls from real models, and of shapes that chance seldom draws. The first
  // is beyond the limits of a launch.
  std::string_view for_shapes;
  int most_work = 18;  // The greatest product of the lengths, likewise.
  bool elementwise = false;
};

// `names` have spaces between them.
bool IsAmong(const TpOp& op, std::string_view names);

// Null if the op is checked on its samples alone.
const Family* FamilyOf(const TpOp& op);

}  // namespace tp::conformance

#endif  // TENSORPLUG_TESTS_CONFORMANCE_FAMILIES_H_
