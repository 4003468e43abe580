// A mutant is a kernel with one planted fault, of a kind that the kernels of
// accelerators have. Each file of rows holds the mutants of a family of ops.
//
// The mutants measure the conformance kit, so write one from docs/ops.md and
// not from the kit's cases. It must break the op's meaning by more than a
// kernel does that accumulates in float32 and rounds once, and be right
// wherever its fault does not apply.

#pragma once

#include <span>

#include "tests/faults/mutants/call.h"

namespace mutants {

// The most blocks along the second and third axes of a CUDA grid, and along
// each axis in several other APIs.
inline constexpr int64_t kMaxBlocks = 65535;

// The calls in which a fault shows.
enum Reach {
  kUsual,        // Valid ones, with no empty tensor.
  kHuge,         // Those too, but above 2 GiB: `tensorplug check --thorough`.
  kEmptyInput,   // Those with an empty input, and a result that is not.
  kInvalidInput  // Those that must fail. There are no right results to change.
};

struct Mutant {
  const char* name;
  const char* op;
  const char* dtype;  // Of the operands, or of the result of a creating op.
  const char* description;
  // A Python expression on which the mutant is wrong. `f` is the op, and
  // witnesses.py has the other names.
  const char* witness;
  void (*spoil)(Call& c);
  Reach reach = kUsual;
};

using Mutants = std::span<const Mutant>;

extern const Mutants kAttention, kCasts, kCreation, kElementwise, kIndexing,
    kLinalg, kLogic, kManipulation, kNorms, kProducts, kReductions, kSorting,
    kTranscendental, kWindows;

}  // namespace mutants
