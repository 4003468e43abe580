// Arithmetic on the tensors of a host device, for the model of error.

#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "tensorplug/handles.hpp"

namespace tp::support {

inline constexpr DLDataType kDouble = kDtypeOf<double>;

inline bool IsInteger(DLDataType dtype) {
  return dtype.code == kDLInt || dtype.code == kDLUInt;
}
// Whether it is a real or a complex float that ops compute on.
inline bool IsInexact(DLDataType dtype) {
  return dtype.code == kDLFloat || dtype.code == kDLBfloat ||
         (dtype.code == kDLComplex && dtype.bits > 32);
}
// The dtype of both parts of a complex number; any other dtype itself.
inline DLDataType PartOf(DLDataType dtype) {
  if (dtype.code != kDLComplex) return dtype;
  return {kDLFloat, static_cast<uint8_t>(dtype.bits / 2), 1};
}
// float64 or complex128 for an inexact dtype; any other dtype itself.
inline DLDataType Widest(DLDataType dtype) {
  if (!IsInexact(dtype)) return dtype;
  return dtype.code == kDLComplex ? DLDataType{kDLComplex, 128, 1} : kDouble;
}

struct FloatLimits {
  double epsilon;
  double least_normal;
  double greatest;
};
// Those of float32 for a dtype that is not inexact.
FloatLimits LimitsOf(DLDataType dtype);

// Runs an op that has any number of results.
std::vector<Tensor> Apply(const TpOp& op, std::span<const Tensor> inputs,
                          std::span<const TpAttr> attrs, const Device& device,
                          const TpContext* context = current_context,
                          uint64_t donated = 0);

Tensor Cast(const Tensor& x, DLDataType dtype);
// The absolute values, in float64.
Tensor Magnitudes(const Tensor& x);

// The elements of a tensor in row-major order, without a copy if they lie so.
class Elements {
 public:
  explicit Elements(const Tensor& x);

  std::span<const uint8_t> bytes() const { return bytes_; }
  // The elements of float64, or the parts of complex128.
  std::span<const double> doubles() const {
    return {reinterpret_cast<const double*>(bytes_.data()),
            bytes_.size() / sizeof(double)};
  }

 private:
  std::shared_ptr<DLManagedTensorVersioned> memory_;
  std::span<const uint8_t> bytes_;
};

}  // namespace tp::support
