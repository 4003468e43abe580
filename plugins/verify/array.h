// A tensor's elements on the host, and an op applied to such arrays.

#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "support/host_math.h"

namespace tp::verify {

using support::Cast;
using support::IsInexact;

// Dense and row-major. Its functions work under tp::current_context.
struct Array {
  static Array Of(const TpTensor& tensor);
  Tensor On(const Device& device) const;

  size_t item_size() const { return dtype.bits / 8; }
  int64_t size() const { return std::ssize(bytes) / (dtype.bits / 8); }
  // "float32[2, 3]".
  std::string Type() const;
  bool operator==(const Array&) const = default;

  DLDataType dtype{};
  std::vector<int64_t> shape;
  std::string bytes;
};

// The CPU without vector code, which says what is right, and the fast one.
const Device& Reference();
const Device& Cpu();

// The elements as doubles, two for each complex one, and back.
std::vector<double> Numbers(const Tensor& tensor);
Tensor FromNumbers(const std::vector<double>& numbers, DLDataType dtype,
                   Ints shape);
// Whether it holds no infinity and no NaN. `x` may be empty.
bool IsFinite(const Tensor& x);

// A call, as a kernel or a node of a program has it.
struct Step {
  // As a call of `op` for `device`, which borrows the lists.
  TpCall CallOn(const Device& device, std::span<const TpTensor* const> tensors,
                std::span<Tensor> results) const;
  // The inputs on a device, with empty handles where they are absent.
  std::vector<Tensor> InputsOn(const Device& device) const;
  // Computes the results on the CPU.
  std::vector<Array> RunOnCpu() const;

  const TpOp* op;
  std::span<const TpAttr> attrs;
  std::vector<const Array*> inputs;  // Null where absent.
  std::vector<DLDataType> dtypes;    // Of the results.
};

}  // namespace tp::verify
