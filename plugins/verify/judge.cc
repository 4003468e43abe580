#include "plugins/verify/judge.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "plugins/verify/overflow.h"
#include "plugins/verify/report.h"
#include "plugins/verify/spread.h"
#include "support/accuracy.h"
#include "support/error_bounds.h"

namespace tp::verify {
namespace {

using support::Has;

// A search in what is not sorted may give anything.
bool SearchesUnsorted(const Step& step, const std::vector<Tensor>& inputs) {
  if (!Has(*step.op, TP_TRAIT_SORTED_INPUT)) return false;
  const Tensor& sorter = inputs.back();
  const Tensor x =
      sorter && inputs.size() > 2 ? Op("take")({inputs[0], sorter}) : inputs[0];
  return Array::Of(*Op("sort")({x}).get()) != Array::Of(*x.get());
}

// The elements behind that of an elementwise op.
std::string InputsAt(const std::vector<Tensor>& inputs, const Array& result,
                     int64_t index) {
  std::string elements;
  for (const Tensor& input : inputs) {
    if (!input) continue;
    if (input->rank > 0 && !std::ranges::equal(input.shape(), result.shape)) {
      return "";
    }
    elements += elements.empty() ? "" : ", ";
    elements += support::ElementText(input, input->rank > 0 ? index : 0);
  }
  return elements.empty() ? "" : Line("inputs", elements + " at that index");
}

}  // namespace

std::optional<Fault> Judge(const Step& step,
                           std::span<const Array* const> results,
                           uint32_t flags) {
  const std::vector<Tensor> inputs = step.InputsOn(Reference());
  std::optional<support::Expectation> expected;
  try {
    expected.emplace(Reference(), *step.op, inputs, step.attrs);
  } catch (const Error& error) {
    if (!IsRefusal(error)) throw;
    // A plugin's own op may have no reference, and two solvers may differ over
    // whether a matrix is singular.
    if (error.code() == TP_UNIMPLEMENTED ||
        Has(*step.op, TP_TRAIT_CONDITIONED_INPUT)) {
      return std::nullopt;
    }
    return Fault{Line("wanted", fmt::format("an error: {}", error.what()))};
  }
  for (size_t i = 0; i < results.size(); ++i) {
    const Array& result = *results[i];
    const Tensor& exact = expected->exact(i);
    const auto wanted = [&] {
      return Array::Of(*Cast(exact, result.dtype).get());
    };
    if (!std::ranges::equal(exact.shape(), result.shape)) {
      return Fault{Line("wanted", "a result of " + wanted().Type())};
    }
    const Tensor found = result.On(Reference());
    auto worst = expected->Compare(i, found, flags);
    if (!worst || SearchesUnsorted(step, inputs)) continue;
    if (OverflowExplains(step, inputs, found, exact)) {
      // An overflow in one sum does not reach the other elements.
      if (!Has(*step.op, TP_TRAIT_SUMS_TERMS)) continue;
      worst = expected->Compare(i, WithoutOverflows(found, exact), flags);
      if (!worst) continue;
    }
    const std::string which =
        results.size() > 1 ? fmt::format("result {}", i) : "";
    return Fault{WorstLines(*worst, result, which) +
                     InputsAt(inputs, result, worst->index),
                 wanted()};
  }
  return std::nullopt;
}

}  // namespace tp::verify
