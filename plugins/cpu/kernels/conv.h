// nn.conv, for the eager kernel and for programs.

#ifndef TENSORPLUG_PLUGINS_CPU_KERNELS_CONV_H_
#define TENSORPLUG_PLUGINS_CPU_KERNELS_CONV_H_

#include <cstddef>
#include <cstdint>
#include <functional>

#include "plugins/cpu/gemm/parts.h"
#include "plugins/cpu/kernels/kernel.h"

namespace tp::cpu {

struct ConvAttrs {
  explicit ConvAttrs(const TpAttr* attrs)
      : stride(IntsOf(attrs[0])),
        padding(IntsOf(attrs[1])),
        dilation(IntsOf(attrs[2])),
        groups(attrs[3].i),
        input_dilation(IntsOf(attrs[4])) {}

  Ints stride;
  Ints padding;
  Ints dilation;
  int64_t groups;
  Ints input_dilation;
};

// Whether it is computed as a matmul, which reads the weights where they lie.
// The shapes are those of the weights and of the result.
bool IsPointwise(Ints w, const ConvAttrs& attrs, Ints result);

// The weights in the form that the loops read. It depends on nothing but these
// arguments, and `w` is not empty.
int64_t PackedFilterBytes(const Loops& loops, const TpTensor& w,
                          int64_t groups);
void PackFilters(const Launch& launch, const TpTensor& w, int64_t groups,
                 std::byte* out);

// Writes the result, which has `shape` and is not empty, densely and in the
// compute dtype. `bias` may be null. If `packed` is set, `w` is read from it.
// `finish` is given each finished block.
void Convolve(const Launch& launch, const TpTensor& x, const TpTensor& w,
              const TpTensor* bias, const ConvAttrs& attrs, Ints shape,
              std::byte* out, const std::byte* packed = nullptr,
              std::function<void(const Target& block)> finish = nullptr);

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_KERNELS_CONV_H_
