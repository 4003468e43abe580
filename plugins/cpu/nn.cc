// nn.softmax and nn.layer_norm, in float32 vector code. Without that, and in
// float64, the runtime decomposes them.

#include <algorithm>
#include <cstdint>

#include "plugins/cpu/kernel.h"
#include "plugins/cpu/view.h"

namespace tp::cpu {
namespace {

constexpr int64_t kFloatSize = sizeof(float);

View WithAxisLast(const TpTensor& tensor, int64_t last) {
  View view(DataOf(tensor), SizeOf(tensor.dtype));
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (axis != last) view.AppendAxis(tensor, axis);
  }
  view.AppendAxis(tensor, last);
  return view;
}

// Calls function(out, in, length) on each row along `axis` of the first input,
// as dense floats. The result is not empty.
template <typename Function>
void MapRows(const Launch& launch, const TpCall& call, int64_t axis,
             const Function& function) {
  const TpTensor& x = *call.inputs[0];
  TpTensor& result = *call.results[0];
  Block* donated = DonatedBlock(call, 0);
  if (donated == nullptr) launch.Allocate(result);
  const View from = WithAxisLast(x, axis);
  const View to = donated != nullptr ? from : WithAxisLast(result, axis);
  const MapLoop widen = launch.loops.Widen(x.dtype);
  const MapLoop narrow = launch.loops.Narrow(x.dtype);
  const int64_t length = x.shape[axis];
  const bool direct = narrow == nullptr && to.is_dense();

  const auto body = [&](int64_t begin, int64_t end) {
    const Scratch row(launch.allocator, direct ? 0 : length, kFloatSize);
    const Scratch rounded(launch.allocator, narrow ? length : 0, to.size());
    for (int64_t first = begin * length; first < end * length;
         first += length) {
      std::byte* out = direct ? to.Address(first) : row.data();
      const std::byte* in = from.Read(first, length, out, widen);
      function(reinterpret_cast<float*>(out),
               reinterpret_cast<const float*>(in), length);
      if (direct) continue;
      const void* wide = out;
      if (narrow != nullptr) narrow(rounded.data(), &wide, length);
      to.Scatter(first, length, narrow != nullptr ? rounded.data() : out);
    }
  };
  launch.For(from.count() / length, GrainFor(2 * length), body);
  if (donated != nullptr) result.payload = donated;
}

// Handles dense floats along an axis whose neighbours fill a few vectors.
bool SoftmaxColumns(const Launch& launch, const TpCall& call, int64_t axis) {
  constexpr int64_t kMinColumns = 16;
  const TpTensor& x = *call.inputs[0];
  TpTensor& result = *call.results[0];
  const int64_t rows = x.shape[axis];
  const int64_t columns = result.strides[axis];
  if (columns < kMinColumns || x.dtype != kFloat32 || !IsDense(x) ||
      !IsAligned(DataOf(x), kFloatSize)) {
    return false;
  }
  if (Block* donated = DonatedBlock(call, 0)) result.payload = donated;
  auto* out = reinterpret_cast<float*>(launch.Allocate(result));
  const auto* in = reinterpret_cast<const float*>(DataOf(x));
  const int64_t grain = DivideUp(GrainFor(2 * rows), 128) * 128;
  const auto body = [&](int64_t begin, int64_t end) {
    while (begin < end) {
      const int64_t column = begin % columns;
      const int64_t count = std::min(columns - column, end - begin);
      const int64_t first = (begin - column) * rows + column;
      launch.loops.rows.softmax_columns(out + first, in + first, columns, rows,
                                        count);
      begin += count;
    }
  };
  launch.For(tp_num_elements(&x) / rows, grain, body);
  return true;
}

void Softmax(const Launch& launch, const TpCall& call) {
  const int64_t axis = call.attrs[0].i;
  if (tp_num_elements(call.results[0]) == 0) return;
  if (SoftmaxColumns(launch, call, axis)) return;
  MapRows(launch, call, axis, launch.loops.rows.softmax);
}

// An optional input as `length` dense floats, in `room` if need be.
const float* RowOf(const Launch& launch, const TpCall& call, size_t index,
                   int64_t length, float absent, float* room) {
  const TpTensor* input =
      index < call.num_inputs ? call.inputs[index] : nullptr;
  if (input == nullptr) {
    std::fill_n(room, length, absent);
    return room;
  }
  return reinterpret_cast<const float*>(
      View(*input, {&length, 1})
          .Read(0, length, reinterpret_cast<std::byte*>(room),
                launch.loops.Widen(input->dtype)));
}

void LayerNorm(const Launch& launch, const TpCall& call) {
  if (tp_num_elements(call.results[0]) == 0) return;
  const int64_t axis = call.inputs[0]->rank - 1;
  const int64_t length = call.inputs[0]->shape[axis];
  const Scratch scratch(launch.allocator, length, 2 * kFloatSize);
  auto* room = scratch.data<float>();
  const float* weight = RowOf(launch, call, 1, length, 1.0F, room);
  const float* bias = RowOf(launch, call, 2, length, -0.0F, room + length);
  const auto eps = static_cast<float>(call.attrs[0].f);
  MapRows(launch, call, axis, [&](float* out, const float* in, int64_t count) {
    launch.loops.rows.layer_norm(out, in, weight, bias, count, eps);
  });
}

}  // namespace

Kernel FindNn(const KernelQuery& query) {
  if (ComputeDtype(query.operands) != kFloat32 ||
      query.loops.rows.softmax == nullptr) {
    return nullptr;
  }
  if (query.op == "nn.softmax") return Softmax;
  if (query.op == "nn.layer_norm") return LayerNorm;
  return nullptr;
}

}  // namespace tp::cpu
