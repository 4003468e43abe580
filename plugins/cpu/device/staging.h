// Tensors, or parts of them, in their compute dtype, for kernels that read
// each element many times or write a row at once.

#ifndef TENSORPLUG_PLUGINS_CPU_DEVICE_STAGING_H_
#define TENSORPLUG_PLUGINS_CPU_DEVICE_STAGING_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "plugins/cpu/device/launch.h"
#include "plugins/cpu/device/view.h"

namespace tp::cpu {

// A matrix of aligned elements. Strides are in elements.
struct Matrix {
  Matrix Transposed() const { return {data, column_stride, row_stride}; }
  // The part that starts at an element of `size` bytes.
  Matrix From(int64_t row, int64_t column, int64_t size) const {
    return {data + (row * row_stride + column * column_stride) * size,
            row_stride, column_stride};
  }

  const std::byte* data;
  int64_t row_stride;
  int64_t column_stride;
};

// The rows of a result, which are dense and `stride` elements apart.
struct Target {
  Matrix AsMatrix() const { return {data, stride, 1}; }
  // These two give the part in [begin, end), for elements of `size` bytes.
  Target Rows(int64_t begin, int64_t end, int64_t size) const {
    return {data + begin * stride * size, stride, end - begin, columns};
  }
  Target Columns(int64_t begin, int64_t end, int64_t size) const {
    return {data + begin * size, stride, rows, end - begin};
  }

  std::byte* data;
  int64_t stride;
  int64_t rows;
  int64_t columns;
};

// The last two axes of a tensor, broadcast over batch dimensions.
class Matrices {
 public:
  Matrices(const TpTensor& tensor, Ints batch);

  Matrix operator[](int64_t i) const {
    return {origins_.Address(i), row_stride_, column_stride_};
  }
  int64_t count() const { return origins_.count(); }
  bool are_one() const { return origins_.is_constant(); }

  // Turns the batch into one tall matrix, if all the rows are evenly spaced,
  // and returns whether it did. Each matrix has `rows` rows.
  bool Stack(int64_t rows);

 private:
  View origins_;
  int64_t row_stride_;
  int64_t column_stride_;
};

// An input, aligned and in its compute dtype. It is copied only if need be.
class StagedInput {
 public:
  StagedInput(const Launch& launch, const TpTensor& input);

  const TpTensor& operator*() const { return tensor_; }
  const TpTensor* operator->() const { return &tensor_; }

 private:
  TpTensor tensor_;
  Scratch copy_;
  Block block_{};
  std::array<int64_t, TP_MAX_RANK> strides_;
};

// Dense memory for a result in its compute dtype: the result's own, or a
// temporary if it is float16 or bfloat16. The constructor allocates the result.
class StagedResult {
 public:
  StagedResult(const Launch& launch, TpTensor& slot)
      : StagedResult(launch, slot, ComputeDtype(slot.dtype)) {}
  // For a kernel that computes in `dtype`.
  StagedResult(const Launch& launch, TpTensor& slot, DLDataType dtype);

  template <typename T = std::byte>
  T* data() const {
    return wide_.data() != nullptr ? wide_.data<T>()
                                   : reinterpret_cast<T*>(out_);
  }
  // Rounds the values into the slot, unless they are there already.
  void Finish() const;

 private:
  const Launch& launch_;
  const TpTensor& slot_;
  DLDataType dtype_;
  std::byte* out_;
  Scratch wide_;
};

// A rectangle of a tensor that starts at `first`, as a tensor of rank 2.
struct Submatrix {
  Submatrix(const TpTensor& whole, Matrix first, int64_t rows, int64_t columns);
  Submatrix(const Submatrix&) = delete;
  Submatrix& operator=(const Submatrix&) = delete;

  std::array<int64_t, 2> shape;
  std::array<int64_t, 2> strides;
  TpTensor tensor;
};

// A StagedInput of a Submatrix, so that a copy stays in cache.
class StagedMatrix {
 public:
  StagedMatrix(const Launch& launch, const TpTensor& input, Matrix first,
               int64_t rows, int64_t columns)
      : part_(input, first, rows, columns), staged_(launch, part_.tensor) {}

  Matrix operator*() const {
    return {DataOf(*staged_), staged_->strides[0], staged_->strides[1]};
  }

 private:
  Submatrix part_;
  StagedInput staged_;
};

// A StagedResult of some rows of a result that is allocated already.
class StagedRows {
 public:
  StagedRows(const Launch& launch, const TpTensor& slot, int64_t first,
             int64_t rows);

  Target operator*() const {
    return {staged_.data(), part_.shape[1], part_.shape[0], part_.shape[1]};
  }
  void Finish() const { staged_.Finish(); }

 private:
  Submatrix part_;
  StagedResult staged_;
};

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_DEVICE_STAGING_H_
