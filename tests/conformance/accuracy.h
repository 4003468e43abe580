// What the right result of an op is, and how close to it a device must come.

#ifndef TENSORPLUG_TESTS_CONFORMANCE_ACCURACY_H_
#define TENSORPLUG_TESTS_CONFORMANCE_ACCURACY_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tests/conformance/array.h"

namespace tp::conformance {

// Where an op departs from being accurate relative to each exact result.
enum Trait : uint8_t {
  // Its terms cancel, so errors are relative to the op on their magnitudes.
  kSumsTerms = 1 << 0,
  // It cancels in other ways, so errors are relative to no less than 1.
  kAbsoluteBelowOne = 1 << 1,
  kEitherZero = 1 << 2,    // The sign of a zero is open.
  kFiniteInputs = 1 << 3,  // The result for NaN or infinity is open.
  kOwnPrecision = 1 << 4,  // Its meaning depends on the dtype.
  kUnspecified = 1 << 5,   // Only the result's type is defined.
  kNeedsSpread = 1 << 6,   // It is ill-conditioned on a row of equal values.
  // Adding a constant to its input changes nothing, but defeats a naive
  // formula.
  kIgnoresShift = 1 << 7,
};

bool Has(const TpOp& op, Trait trait);

// A call with its inputs on the host.
struct Arguments {
  const TpOp* op;
  std::vector<std::optional<Array>> inputs;
  std::vector<TpAttr> attrs;
  int slack = 1;  // Multiplies the tolerance, for ill-conditioned inputs.
};

// Runs the op of `arguments` on tensors instead of its arrays.
Tensor Apply(const Arguments& arguments, const std::vector<Tensor>& inputs,
             const Device& device, const TpContext* context = nullptr,
             uint64_t donated = 0);

class Expectation {
 public:
  // Empty if the op refuses the arguments, which must outlive the result.
  static std::optional<Expectation> Of(const Arguments& arguments);

  // In the widest precision.
  const Array& exact() const { return exact_; }
  // `found` must have the right shape.
  std::optional<size_t> FirstMismatch(const Array& found) const;
  // Throws a Violation of `rule` for a mismatch at `index`.
  [[noreturn]] void Reject(const Rule& rule, const Array& found,
                           size_t index) const;

 private:
  Expectation(const Arguments& arguments, Array exact);

  // In epsilons of `dtype`.
  int Tolerance(DLDataType dtype) const;
  std::string Remark(const Array& found, size_t index) const;

  const Arguments* arguments_;
  Array exact_;
  std::optional<Array> magnitudes_;
};

}  // namespace tp::conformance

#endif  // TENSORPLUG_TESTS_CONFORMANCE_ACCURACY_H_
