// The model of error: what the right results of a call are, and how far from
// them a device may be. docs/kit.md states it.
//
// A kernel is taken to compute in float32, or in float64 for that dtype, to add
// in any order, and to round once to the dtype of its result.

#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tensorplug/handles.hpp"

namespace tp::support {

// The flags by which a device declares its arithmetic.
inline constexpr uint32_t kArithmeticFlags = TP_DEVICE_FLUSHES_SUBNORMALS |
                                             TP_DEVICE_TF32_PRODUCTS |
                                             TP_DEVICE_BFLOAT16_PRODUCTS;

// The element of a result that is furthest beyond what is allowed.
struct Mismatch {
  int64_t index;  // In row-major order.
  std::string got;
  std::string wanted;
  double allowed;  // The greatest difference; 0 if the two must be equal.
  int64_t count;   // How many elements are wrong.
};

// What one call should give. Its functions run ops on the reference device
// under tp::current_context, and throw what those throw.
class Expectation {
 public:
  // Computes the results on `reference`, a host device that holds `inputs`.
  // Absent inputs are empty handles. What `attrs` point at must outlive this
  // object. Throws a tp::Error if the op refuses the call. It changes no input,
  // even for an op that writes.
  Expectation(const Device& reference, const TpOp& op,
              std::vector<Tensor> inputs, std::span<const TpAttr> attrs);

  // Result `i` on the reference. Its dtype may be wider than a device's.
  const Tensor& exact(size_t i) const { return exact_[i]; }

  // Judges result `i` of a device with `flags`, which are TpDevice.flags.
  // `found` is a copy on the reference, and has the shape of exact(i). Integers
  // wrap at its width.
  std::optional<Mismatch> Compare(size_t i, const Tensor& found,
                                  uint32_t flags) const;

 private:
  Device reference_;
  const TpOp* op_;
  std::vector<Tensor> inputs_;
  std::vector<TpAttr> attrs_;
  std::vector<Tensor> exact_;
};

// Element `index` of a tensor on a host device, as "0.1" or "(1, -2)".
std::string ElementText(const Tensor& tensor, int64_t index);

}  // namespace tp::support
