// nn.softmax, nn.layer_norm and nn.attention, in float32 vector code. Without
// that, and in float64, the runtime decomposes them.

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <optional>

#include "plugins/cpu/gemm.h"
#include "plugins/cpu/kernel.h"
#include "plugins/cpu/staging.h"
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

// Which keys each query attends to.
class Mask {
 public:
  Mask(const TpCall& call, Ints batch, int64_t keys)
      : keys_(keys), causal_(call.attrs[1].i != 0) {
    if (call.num_inputs > 3 && call.inputs[3] != nullptr) {
      given_.emplace(*call.inputs[3], batch);
    }
  }

  // The number of keys before those that causality hides.
  int64_t Visible(int64_t query) const {
    return causal_ ? std::min(query + 1, keys_) : keys_;
  }

  Matrix OfHead(int64_t head) const {
    return given_ ? (*given_)[head] : Matrix{};
  }

  // A dense row of a head's mask, in `room` if need be, or null.
  const uint8_t* Row(Matrix head, int64_t query, std::byte* room) const {
    if (!given_) return nullptr;
    const std::byte* row = head.From(query, 0, 1).data;
    if (head.column_stride != 1) {
      CopyRun(room, 1, row, head.column_stride, keys_, 1);
      row = room;
    }
    return reinterpret_cast<const uint8_t*>(row);
  }

 private:
  int64_t keys_;
  bool causal_;
  std::optional<Matrices> given_;
};

// A task takes one band of one head's queries from scores to output, so the
// scores stay in cache and the whole matrix of them never exists.
void Attention(const Launch& launch, const ProductLoops& product,
               const TpCall& call) {
  constexpr int64_t kBandRows = 16 * kStripRows;
  TpTensor& slot = *call.results[0];
  const StagedResult result(launch, slot);
  if (result.data() == nullptr) return;
  const TpTensor& key = *call.inputs[1];
  const int64_t queries = slot.shape[slot.rank - 2];
  const int64_t keys = key.shape[key.rank - 2];
  const int64_t depth = key.shape[key.rank - 1];
  const int64_t width = slot.shape[slot.rank - 1];
  if (keys == 0) {
    std::memset(DataOf(slot), 0, tp_num_bytes(&slot));
    return;
  }
  const StagedInput staged_q(launch, *call.inputs[0]);
  const StagedInput staged_k(launch, key);
  const StagedInput staged_v(launch, *call.inputs[2]);
  const Ints batch = ShapeOf(slot).first(slot.rank - 2);
  const Matrices q(*staged_q, batch);
  const Matrices k(*staged_k, batch);
  const Matrices v(*staged_v, batch);
  const Mask mask(call, batch, keys);
  const auto scale = static_cast<float>(call.attrs[0].f);
  const Gemm compare(launch.loops, product, kFloatSize,
                     std::max<int64_t>(depth, 1), keys);
  const Gemm mix(launch.loops, product, kFloatSize, keys, width);
  const int64_t band = std::min(queries, kBandRows);
  const int64_t bands = DivideUp(queries, band);

  const auto body = [&](int64_t task, int64_t end) {
    const Scratch scores(launch.allocator, keys, band * kFloatSize);
    const Scratch workspace(
        launch.allocator,
        std::max({compare.workspace_bytes(), mix.workspace_bytes(), keys}), 1);
    for (; task < end; ++task) {
      const int64_t head = task / bands;
      const int64_t first = task % bands * band;
      const int64_t rows = std::min(band, queries - first);
      if (depth == 0) {
        std::fill_n(scores.data<float>(), rows * keys, 0.0F);
      } else {
        compare.Multiply(
            q[head].From(first, 0, kFloatSize), k[head].Transposed(),
            {scores.data(), keys, rows, mask.Visible(first + rows - 1)},
            workspace.data());
      }
      const Matrix allowed = mask.OfHead(head);
      for (int64_t i = 0; i < rows; ++i) {
        float* row = scores.data<float>() + i * keys;
        const int64_t visible = mask.Visible(first + i);
        launch.loops.rows.attend(row,
                                 mask.Row(allowed, first + i, workspace.data()),
                                 visible, scale);
        std::fill(row + visible, row + keys, 0.0F);
      }
      mix.Multiply(
          {scores.data(), keys, 1}, v[head],
          {result.data() + (head * queries + first) * width * kFloatSize, width,
           rows, width},
          workspace.data());
    }
  };
  launch.For(q.count() * bands, GrainFor(16 * band * keys), body);
  result.Finish();
}

}  // namespace

Kernel FindNn(const KernelQuery& query) {
  if (ComputeDtype(query.operands) != kFloat32 ||
      query.loops.rows.softmax == nullptr) {
    return nullptr;
  }
  if (query.op == "nn.softmax") return Softmax;
  if (query.op == "nn.layer_norm") return LayerNorm;
  if (query.op != "nn.attention") return nullptr;
  return [product = query.loops.product.Find("matmul", kFloat32)](
             const Launch& launch, const TpCall& call) {
    Attention(launch, product, call);
  };
}

}  // namespace tp::cpu
