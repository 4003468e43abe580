// What the right result of an op is, and how close to it a device must come.

#ifndef TENSORPLUG_TESTS_CONFORMANCE_ACCURACY_H_
#define TENSORPLUG_TESTS_CONFORMANCE_ACCURACY_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tests/conformance/array.h"

namespace tp::conformance {

inline bool Has(const TpOp& op, uint32_t trait) {
  return (op.traits & trait) != 0;
}

// A call with its inputs on the host.
struct Arguments {
  const TpOp* op;
  std::vector<std::optional<Array>> inputs;
  std::vector<TpAttr> attrs;
  int slack = 1;  // Multiplies the tolerance, for ill-conditioned inputs.
};

// Runs the op of `arguments` on tensors instead of its arrays.
std::vector<Tensor> Apply(const Arguments& arguments,
                          const std::vector<Tensor>& inputs,
                          const Device& device,
                          const TpContext* context = nullptr,
                          uint64_t donated = 0);

// Of one result.
class Expectation {
 public:
  // One for each result, or none if the op refuses the arguments, which must
  // outlive them.
  static std::vector<Expectation> Of(const Arguments& arguments);

  // In the widest precision.
  const Array& exact() const { return exact_; }
  // `found` must have the right shape.
  std::optional<size_t> FirstMismatch(const Array& found) const;
  // Throws a Violation of `rule` for a mismatch at `index`.
  [[noreturn]] void Reject(const Rule& rule, const Array& found,
                           size_t index) const;

 private:
  Expectation(const Arguments& arguments, size_t result, Array exact);

  // In epsilons of `dtype`.
  int Tolerance(DLDataType dtype) const;
  // What the error of each element is relative to.
  std::vector<double> Scales(const FloatLimits& limits) const;
  std::string Remark(const Array& found, size_t index) const;

  const Arguments* arguments_;
  size_t result_;
  Array exact_;
};

}  // namespace tp::conformance

#endif  // TENSORPLUG_TESTS_CONFORMANCE_ACCURACY_H_
