#include "tests/conformance/call_syntax.h"

#include <fmt/format.h>

#include <stdexcept>
#include <utility>

#include "support/call_syntax.h"

namespace tp::conformance {

std::vector<TestCall> ParseCalls(const TpOp& op, DLDataType dtype,
                                 std::string_view text) {
  std::vector<TestCall> calls;
  for (support::WrittenCall& written : support::ReadCalls(op, text)) {
    TestCall& call = calls.emplace_back(op, dtype);
    for (size_t i = 0; i < written.attrs.size(); ++i) {
      if (written.attrs[i].kind != TP_NONE) {
        call.attrs[i] = Attr(written.attrs[i]);
      }
    }
    for (auto& input : written.inputs) {
      const size_t i = call.shapes.size();
      call.shapes.emplace_back();
      if (!input) continue;
      if (input->dtype && *input->dtype != dtype &&
          call.InputParam(i).kind <= TP_OPERANDS) {
        throw std::invalid_argument(
            fmt::format("the case is for {}, not {}", api->dtype_name(dtype),
                        api->dtype_name(*input->dtype)));
      }
      call.shapes[i] = std::move(input->shape);
      if (input->copies > 1 && i < 64) {
        call.copies = input->copies;
        call.copied |= uint64_t{1} << i;
      }
    }
  }
  return calls;
}

}  // namespace tp::conformance
