// Calls as text, in the syntax of the op table's samples: the shape of each
// input or None, and then attributes by name. Semicolons separate calls.
//
//   [8, 2048] None axis=1 mode='smallest'; bfloat16 [8, 4] int32 [2]
//
// A dtype holds for the inputs after it, as in a profile's table. A first
// length such as 300*251 is 300 copies of 251 slices. Parentheses do for
// brackets, and commas or @ may stand between the parts.

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorplug/handles.hpp"

namespace tp::support {

struct WrittenInput {
  std::vector<int64_t> shape;  // Of one copy.
  int64_t copies = 1;
  std::optional<DLDataType> dtype;
};

struct WrittenCall {
  std::vector<std::optional<WrittenInput>> inputs;
  // One for each attribute of the op, which is TP_NONE if it is not given.
  std::vector<TpAttr> attrs;
  std::string attrs_text;  // As they were written, each after a space.
  // The lists and strings of `attrs`.
  std::vector<std::shared_ptr<const void>> storage;
};

// Throws std::invalid_argument.
std::vector<WrittenCall> ReadCalls(const TpOp& op, std::string_view text);

std::optional<DLDataType> DtypeNamed(std::string_view name);

}  // namespace tp::support
