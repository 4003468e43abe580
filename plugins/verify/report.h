// The text of a difference: a headline, and then lines with labels.

#pragma once

#include <span>
#include <string>
#include <string_view>

#include "plugins/verify/array.h"
#include "support/accuracy.h"

namespace tp::verify {

// Starts with a line break.
std::string Line(std::string_view label, std::string_view text);

// "sum(float32[2, 3], axis=[1])", with `inputs` between the parentheses.
std::string CallText(const TpOp& op, std::span<const std::string> inputs,
                     std::span<const TpAttr> attrs);
// That for the types of a step's inputs, and then those of its results.
std::string OpLine(const Step& step, std::span<const Array* const> results);

// `which` names the tensor, or is empty.
std::string WorstLines(const support::Mismatch& worst, const Array& array,
                       std::string_view which = "");
// For two arrays of one type that should have the same bytes, and do not.
std::string ChangeLines(const Array& wanted, const Array& found,
                        std::string_view which = "");

// Where the user's code is, if tp::current_context knows.
std::string UserLine();

// The options of `tensorplug check` that try the op on the step's shapes.
std::string CaseOptions(const Step& step);
// A command for a shell. Plugins in the folder of `own` need not be named.
std::string CheckLine(const TpDevice& own, const TpDevice& checked,
                      std::string_view options);

}  // namespace tp::verify
