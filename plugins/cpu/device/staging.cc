#include "plugins/cpu/device/staging.h"

#include <algorithm>
#include <numeric>
#include <span>

namespace tp::cpu {
namespace {

bool NeedsCopy(const TpTensor& input) {
  return ComputeDtype(input.dtype) != input.dtype ||
         !IsAligned(DataOf(input), SizeOf(input.dtype));
}

View OriginsOf(TpTensor tensor, Ints batch) {
  tensor.rank = std::max(tensor.rank - 2, 0);
  return {tensor, batch};
}

// Counts axes from the end. One that is missing or has length 1 repeats.
int64_t StrideOf(const TpTensor& tensor, int from_end) {
  const int axis = tensor.rank - from_end;
  return axis < 0 || tensor.shape[axis] == 1 ? 0 : tensor.strides[axis];
}

}  // namespace

Matrices::Matrices(const TpTensor& tensor, Ints batch)
    : origins_(OriginsOf(tensor, batch)),
      row_stride_(StrideOf(tensor, 2)),
      column_stride_(StrideOf(tensor, 1)) {}

bool Matrices::Stack(int64_t rows) {
  View all = origins_;
  all.Append(rows, row_stride_);
  if (all.rank() > 1) return false;
  origins_ = View(all.data(), all.size());
  row_stride_ = all.last().stride / all.size();
  return true;
}

StagedInput::StagedInput(const Launch& launch, const TpTensor& input)
    : tensor_(input),
      copy_(launch.allocator, NeedsCopy(input) ? tp_num_elements(&input) : 0,
            SizeOf(ComputeDtype(input.dtype))) {
  tensor_.dtype = ComputeDtype(input.dtype);
  if (copy_.data() == nullptr) return;

  // The copy keeps the input's order in memory, so that a transposed weight is
  // read straight through.
  std::array<int, TP_MAX_RANK> order;
  std::iota(order.begin(), order.begin() + input.rank, 0);
  std::sort(order.begin(), order.begin() + input.rank,
            [&](int a, int b) { return input.strides[a] > input.strides[b]; });
  View from(DataOf(input), SizeOf(input.dtype));
  const int64_t count = tp_num_elements(&input);
  for (const int axis : std::span(order).first(input.rank)) {
    from.AppendAxis(input, axis);
    strides_[axis] = count / from.count();
  }
  const MapLoop widen = launch.loops.Widen(input.dtype);
  launch.For(count, kGrain, [&](int64_t begin, int64_t end) {
    std::byte* out = copy_.data() + begin * SizeOf(tensor_.dtype);
    from.Read(begin, end - begin, out, widen);
  });
  block_.data = copy_.data();
  tensor_.payload = &block_;
  tensor_.offset = 0;
  tensor_.strides = strides_.data();
}

StagedResult::StagedResult(const Launch& launch, TpTensor& slot,
                           DLDataType dtype)
    : launch_(launch),
      slot_(slot),
      dtype_(dtype),
      out_(launch.Allocate(slot)),
      wide_(launch.allocator, dtype != slot.dtype ? tp_num_elements(&slot) : 0,
            SizeOf(dtype)) {}

void StagedResult::Finish() const {
  if (wide_.data() == nullptr) return;
  const MapLoop narrow = launch_.loops.Cast(dtype_, slot_.dtype);
  launch_.For(tp_num_elements(&slot_), kGrain, [&](int64_t begin, int64_t end) {
    const void* in = wide_.data() + begin * SizeOf(dtype_);
    narrow(out_ + begin * SizeOf(slot_.dtype), &in, end - begin);
  });
}

Submatrix::Submatrix(const TpTensor& whole, Matrix first, int64_t rows,
                     int64_t columns)
    : shape{rows, columns},
      strides{first.row_stride, first.column_stride},
      tensor(whole) {
  tensor.offset += first.data - DataOf(whole);
  tensor.rank = 2;
  tensor.shape = shape.data();
  tensor.strides = strides.data();
}

StagedRows::StagedRows(const Launch& launch, const TpTensor& slot,
                       int64_t first, int64_t rows)
    : part_(slot,
            Matrix{DataOf(slot), slot.shape[slot.rank - 1], 1}.From(
                first, 0, SizeOf(slot.dtype)),
            rows, slot.shape[slot.rank - 1]),
      staged_(launch, part_.tensor) {}

}  // namespace tp::cpu
