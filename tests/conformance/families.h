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
  // The greatest value of each of those lengths, as an exponent of two. Unused
  // entries are zero. Lengths that kernels tile come after those that they loop
  // over.
  std::array<int, 6> longest;
  // Calls for ParseCalls, which get every kind of values.
  std::string_view for_values;
  // Calls from real models, and with shapes that are seldom drawn at random.
  // The first is too large for one launch of a typical GPU kernel.
  std::string_view for_shapes;
  // The greatest product of the lengths, also as an exponent of two.
  int most_work = 18;
  bool elementwise = false;
};

// `names` have spaces between them.
bool IsAmong(const TpOp& op, std::string_view names);

// Null if the op is checked on its samples alone.
const Family* FamilyOf(const TpOp& op);

}  // namespace tp::conformance

#endif  // TENSORPLUG_TESTS_CONFORMANCE_FAMILIES_H_
