// Ops across the components of a composite device. A plain device counts as a
// single component, so that one program serves both.

#include <absl/strings/ascii.h>

#include "core/ops/expr.h"
#include "core/ops/rules.h"

namespace tensorplug {
namespace {

// Canonical: op is in lower case.
Status AllReduceDtype(Call& call) {
  const std::string given =
      absl::AsciiStrToLower(absl::StripAsciiWhitespace(call.attrs[0].string));
  for (const char* known : {"sum", "prod", "min", "max", "mean"}) {
    if (given == known) {
      call.attrs[0] = Attr(known);
      return given == "mean" ? Fractional(call) : Promoted(call);
    }
  }
  return Invalid("op must be sum, prod, min, max or mean, not `{:.40}`", given);
}

constexpr Row kRows[] = {
    {.signature = "all_reduce(x, /, op: str = 'sum')",
     .doc = "Gives every component the sum, prod, min, max or mean of all the "
            "components' values.",
     .accepts = kOrdered,
     .dtype = AllReduceDtype,
     .decompose =
         [](const Scope& s) {
           return s.call.device->composite() ? Declined() : s.Fresh(s.input(0));
         },
     .flags = TP_OP_COLLECTIVE},
};

}  // namespace

std::span<const Row> CollectiveRows() { return kRows; }

}  // namespace tensorplug
