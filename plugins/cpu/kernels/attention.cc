// nn.attention, in float32 vector code. Without that, and in float64, the
// runtime decomposes it.

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <optional>

#include "plugins/cpu/device/staging.h"
#include "plugins/cpu/device/view.h"
#include "plugins/cpu/gemm/gemm.h"
#include "plugins/cpu/kernels/kernel.h"

namespace tp::cpu {
namespace {

constexpr int64_t kFloatSize = sizeof(float);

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
void Attention(const Launch& launch, const GemmLoops& product,
               const TpCall& call) {
  constexpr int64_t kBandRows = 16 * kTileRows;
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
  const int64_t band = std::min(queries, kBandRows);
  const int64_t bands = DivideUp(queries, band);
  const Gemm compare(launch.loops, product,
                     {band, std::max<int64_t>(depth, 1), keys}, q[0],
                     k[0].Transposed());
  const Gemm mix(launch.loops, product, {band, keys, width}, {nullptr, keys, 1},
                 v[0]);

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

Kernel FindAttention(const KernelQuery& query) {
  if (query.op != "nn.attention" || ComputeDtype(query.operands) != kFloat32 ||
      query.loops.rows.attend == nullptr) {
    return nullptr;
  }
  return [product = query.loops.gemm.Find("matmul", kFloat32)](
             const Launch& launch, const TpCall& call) {
    Attention(launch, *product, call);
  };
}

}  // namespace tp::cpu
