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
enum Trait : uint16_t {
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
  // It is correctly rounded for real numbers, but cannot be for complex ones.
  kRoundsComplex = 1 << 8,
  kSortedInput = 1 << 9,  // Its first input must be sorted.
  // Its first input must be a well-conditioned, positive definite matrix.
  kNeedsDiagonal = 1 << 10,
  kNormwise = 1 << 11,     // Errors are relative to the greatest magnitude.
  kEitherPhase = 1 << 12,  // Only the magnitudes are defined,
  kAnyOrder = 1 << 13,     // and not even their order.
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
