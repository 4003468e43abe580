// Tensors as LAPACK wants them: one matrix at a time, column by column, in
// double precision.

#ifndef TENSORPLUG_PLUGINS_CPU_KERNELS_EXTENSIONS_STACK_H_
#define TENSORPLUG_PLUGINS_CPU_KERNELS_EXTENSIONS_STACK_H_

#include <array>
#include <cstdint>

#include "plugins/cpu/device/view.h"
#include "plugins/cpu/kernels/kernel.h"

namespace tp::cpu {

// The numbers, vectors or matrices in a tensor's last `rank` axes, with the
// other axes broadcast to `batch`. Outside the tensor, their elements are
// double, or std::complex<double> if its dtype is complex.
class Stack {
 public:
  Stack(const Launch& launch, const TpTensor& tensor, Ints batch, int rank);

  int64_t count() const { return origins_.count(); }
  bool repeats_one() const { return origins_.is_constant(); }
  int64_t rows() const { return rows_; }
  int64_t columns() const { return columns_; }

  void Read(int64_t i, void* out) const;
  // These two are for a result, whose matrices are dense and in row-major
  // order.
  void Write(int64_t i, const void* in) const;
  void WriteNan(int64_t i) const;

 private:
  // Up to two conversions, since float16 and bfloat16 pass through float32. An
  // unused one is null.
  using Steps = std::array<MapLoop, 2>;

  View Item(int64_t i) const;

  const Launch& launch_;
  View origins_;
  int64_t rows_ = 1;
  int64_t columns_ = 1;
  int64_t row_stride_ = 0;
  int64_t column_stride_ = 0;
  int64_t wide_size_;
  Steps widen_{};
  Steps narrow_{};
};

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_KERNELS_EXTENSIONS_STACK_H_
