// Makes the arguments of C functions from choices: mostly sensible ones, so
// that calls get deep, but never certainly so. Pointers are null or point to as
// much as they are said to.

#ifndef TENSORPLUG_TESTS_FUZZ_ARGUMENTS_H_
#define TENSORPLUG_TESTS_FUZZ_ARGUMENTS_H_

#include <forward_list>
#include <vector>

#include "tensorplug/jit.hpp"
#include "tests/fuzz/target.h"

namespace tp::fuzz {

// What is larger is made, but not computed on.
inline constexpr int64_t kMaxElements = 2048;

bool IsSmall(Ints shape);

// A call, and what it points at.
struct AnyCall {
  Tensors inputs;
  std::vector<TpAttr> attrs;
  Tensors results;
  TpCall call;
};

// Lists stay valid for as long as this does.
class Arguments {
 public:
  explicit Arguments(Choices& in) : in_(in) {}

  TpDevice* AnyDevice();
  DLDataType Dtype();
  TpInts Shape();
  TpInts Keep(std::vector<int64_t> list);
  TpCopy Copy();
  std::vector<uint8_t> Elements(DLDataType dtype, int64_t count);

  // Empty if it is refused or large. It may be a strided view of DLPack's.
  Tensor NewTensor(TpDevice* device, DLDataType dtype, TpInts shape);

  const TpOp* AnyOp();
  // Those of `sample`, which may be null, with some changed.
  std::vector<TpAttr> Attrs(const TpOp& op, const TpSample* sample);
  // Likewise. Some may be taken from `pool`.
  Tensors Inputs(const TpOp& op, const TpSample* sample, TpDevice* device,
                 const Tensors& pool);
  const TpSample* AnySample(const TpOp& op);

  AnyCall Call(const TpOp& op, TpDevice* device, const Tensors& pool);
  // Empty if it is refused.
  Tensors Run(const TpOp& op, TpDevice* device, const Tensors& pool);

 private:
  TpAttr AnyAttr(TpKind kind);
  Tensor Scalar();
  Tensor Import(TpDevice* device, DLDataType dtype, Ints shape);

  Choices& in_;
  std::forward_list<std::vector<int64_t>> lists_;
};

}  // namespace tp::fuzz

#endif  // TENSORPLUG_TESTS_FUZZ_ARGUMENTS_H_
