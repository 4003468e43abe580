// Whether the results of one op are right.

#pragma once

#include <optional>
#include <span>
#include <string>

#include "plugins/verify/array.h"

namespace tp::verify {

struct Fault {
  std::string lines;  // For a report.
  // The result whose elements are wrong, as it should be. Empty if the fault
  // lies elsewhere.
  std::optional<Array> wanted;
};

// Holds the results that a device with `flags` gave to the model of error.
std::optional<Fault> Judge(const Step& step,
                           std::span<const Array* const> results,
                           uint32_t flags);

}  // namespace tp::verify
