#ifndef TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_COLLECTIVES_ACCUMULATOR_H_
#define TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_COLLECTIVES_ACCUMULATOR_H_

#include <cstddef>
#include <string_view>

#include "tensorplug/plugin.hpp"

namespace tp::parallel {

// Reduces tensors in the order in which they are added, on the device of the
// first. Float16 and bfloat16 are combined in float32, and rounded once.
class Accumulator {
 public:
  // `reduction` is sum, prod, min, max or mean.
  Accumulator(const TpContext* context, std::string_view reduction)
      : context_(context), reduction_(reduction) {}

  void Add(const Tensor& term);
  // `count` is the number of terms in `total`.
  Tensor Finish(size_t count);

  Tensor total;

 private:
  const TpContext* const context_;
  const std::string_view reduction_;
  DLDataType dtype_{};
};

}  // namespace tp::parallel

#endif  // TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_COLLECTIVES_ACCUMULATOR_H_
