// Whether an overflow inside a correct kernel explains a difference.

#pragma once

#include <span>

#include "plugins/verify/array.h"

namespace tp::verify {

// True if `found` or `exact` holds an infinity or a NaN, and the finite inputs
// are so large that a sum of their products may overflow the dtype in which
// kernels compute. The reference overflows too where that dtype is float64.
// `inputs` are those of the step. All tensors are on Reference().
bool OverflowExplains(const Step& step, std::span<const Tensor> inputs,
                      const Tensor& found, const Tensor& exact);

// `found`, but with the element of `exact` wherever either is not finite.
Tensor WithoutOverflows(const Tensor& found, const Tensor& exact);

}  // namespace tp::verify
