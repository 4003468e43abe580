// Fuzzes the text of `--shapes`: written from a call, and then garbled.

#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "support/call_syntax.h"
#include "support/call_text.h"
#include "tests/fuzz/arguments.h"
#include "tests/hardening/fault_injection.h"

namespace tp::fuzz {
namespace {

constexpr const char* kWords[] = {
    " [2, 3]", "(4,)", " []", " [300*251, 2]", " None", " bfloat16", " @", ";"};
constexpr const char* kValues[] = {"1",    "-0.5", "1e300",   "nan",    "True",
                                   "None", "int8", "[1, -2]", "'a\\''", "\"\""};

std::string TextOf(const TpOp& op, const support::WrittenCall& call) {
  std::string text;
  for (const auto& input : call.inputs) {
    text += input ? support::ShapeText(input->shape) : " None ";
  }
  for (const TpParam* param : std::span(op.params, op.num_params)) {
    if (param->kind >= TP_OPERAND) continue;
    text += std::string(" ") + param->name + "=" +
            support::AttrText(call.attrs[param->position]);
  }
  return text + ";";
}

}  // namespace

void Fuzz(Choices& in) {
  const TpOp& op = *Arguments(in).AnyOp();
  std::string text;
  for (size_t n = in.Below(6); n-- > 0;) {
    text += in.OneIn(4) ? support::ShapeText({{in.Int(), in.Int()}})
                        : in.From(kWords);
  }
  for (const TpParam* param : std::span(op.params, op.num_params)) {
    if (param->kind >= TP_OPERAND && !in.OneIn(16)) continue;
    text += std::string(" ") + param->name + "=" + in.From(kValues);
  }
  in.Garble(text);

  hardening::CapAllocations(SIZE_MAX);  // The cap is meant for tensors.
  std::vector<support::WrittenCall> calls;
  try {
    calls = support::ReadCalls(op, text.c_str());
  } catch (const std::invalid_argument& error) {
    return Require(*error.what() != '\0', "an error has a message");
  }
  for (const support::WrittenCall& call : calls) {
    const std::string written = TextOf(op, call);
    const auto again = support::ReadCalls(op, written);
    Require(again.size() == 1 && TextOf(op, again[0]) == written,
            "a call that is written out is read back the same");
  }
}

}  // namespace tp::fuzz
