// How a row states its derivative.

#ifndef TENSORPLUG_CORE_OPS_DERIVATIVE_H_
#define TENSORPLUG_CORE_OPS_DERIVATIVE_H_

#include <cstdint>

namespace tensorplug {

class Backward;
class Expr;

// The values that a derivative reads, and that a tape must therefore save.
// Dtypes and shapes are always at hand.
enum Reads : uint8_t {
  kReadsNothing = 0,
  kReadsOwnInput = 1 << 0,  // The one whose cotangent is asked for.
  kReadsOtherInputs = 1 << 1,
  kReadsResults = 1 << 2,
  kReadsIndices = 1 << 3,  // Of the other inputs, just indices and masks.
  kReadsInputs = kReadsOwnInput | kReadsOtherInputs,
  kReadsAll = kReadsInputs | kReadsResults,
};

struct Derivative {
  // The cotangent of one input, linear in the results' cotangents. Forward mode
  // is derived from it.
  Expr (*rule)(const Backward& b) = nullptr;
  Reads reads = kReadsAll;
  // Bit i is set if the derivative with respect to input i is zero. Bit 7
  // stands for all later inputs too.
  uint8_t ignored = 0;
};

constexpr Reads operator|(Reads a, Reads b) {
  return static_cast<Reads>(uint8_t{a} | uint8_t{b});
}

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_OPS_DERIVATIVE_H_
