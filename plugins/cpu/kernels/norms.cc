// The two forms of softmax, and layer and RMS norm. Without vector code, the
// runtime decomposes them.

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "hwy/cache_control.h"
#include "plugins/cpu/device/lines.h"
#include "plugins/cpu/device/view.h"
#include "plugins/cpu/kernels/kernel.h"

namespace tp::cpu {
namespace {

// The first input and the result of a call, as lines along one axis, with the
// conversions to and from the compute dtype. The result must not be empty. The
// constructor allocates it, or takes a donated input for it.
struct Operands {
  Operands(const Launch& launch, const TpCall& call, int64_t axis)
      : donated(DonatedBlock(call, 0)),
        from(*call.inputs[0], axis),
        to(*call.results[0], axis,
           donated ? donated->data : launch.Allocate(*call.results[0]),
           from.starts.size()),
        widen(launch.loops.Widen(call.inputs[0]->dtype)),
        narrow(launch.loops.Narrow(call.inputs[0]->dtype)),
        size(SizeOf(ComputeDtype(call.inputs[0]->dtype))) {}

  // As View::Scatter, from the compute dtype.
  void Write(const View& view, int64_t begin, int64_t count,
             const std::byte* in) const {
    if (narrow == nullptr) return view.Scatter(begin, count, in);
    Tile tile;
    const int64_t step = kTileBytes / view.size();
    for (int64_t done = 0; done < count; done += step) {
      const void* wide = in + done * size;
      narrow(tile.data(), &wide, std::min(step, count - done));
      view.Scatter(begin + done, std::min(step, count - done), tile.data());
    }
  }

  // Hands a donated input's memory to the result. Call it only once nothing can
  // fail.
  void Finish(const TpCall& call) const {
    if (donated != nullptr) call.results[0]->payload = donated;
  }

  Block* donated;
  Lines from;
  Lines to;
  MapLoop widen;
  MapLoop narrow;
  int64_t size;
};

View OneAfterAnother(const Lines& lines) {
  View view = lines.starts;
  view.Append(lines.length, lines.stride);
  return view;
}

// Calls function(out, in, rows, length) on a few lines at a time.
template <typename Function>
void MapRows(const Launch& launch, const Operands& operands,
             const Function& function) {
  const View from = OneAfterAnother(operands.from);
  const View to = OneAfterAnother(operands.to);
  const int64_t length = operands.from.length;
  const int64_t row_bytes = length * operands.size;
  const int64_t step = DivideUp(kTileBytes, row_bytes);
  const bool dense = operands.narrow == nullptr && to.is_dense();
  const StreamLoop stream = dense && operands.donated == nullptr
                                ? launch.StreamFor(to.count() * to.size())
                                : nullptr;
  const bool direct = dense && stream == nullptr;
  const auto body = [&](int64_t row, int64_t end) {
    if (stream != nullptr && from.IsRun(0, from.count())) {
      // With this many rows, the loops write past the caches by themselves.
      return function(to.Address(row * length), from.Address(row * length),
                      end - row, length);
    }
    const Scratch room(launch.allocator, direct ? 0 : step, row_bytes);
    for (; row < end; row += step) {
      const int64_t rows = std::min(step, end - row);
      const int64_t first = row * length;
      std::byte* out = direct ? to.Address(first) : room.data();
      function(out, from.Read(first, rows * length, out, operands.widen), rows,
               length);
      if (stream != nullptr) {
        stream(to.Address(first), out, rows * row_bytes);
      } else if (!direct) {
        operands.Write(to, first, rows * length, out);
      }
    }
    if (stream != nullptr) hwy::FlushStream();
  };
  launch.For(operands.from.starts.count(), GrainFor(2 * length), body);
}

// Takes as many lines at once as a panel has columns.
void SoftmaxInPanels(const Launch& launch, const SoftmaxLoops& loops,
                     const Operands& operands) {
  constexpr int64_t kPitch = SoftmaxLoops::kPanelBytes;
  const Lines& from = operands.from;
  const Lines& to = operands.to;
  const int64_t width = kPitch / operands.size;
  const int64_t size = from.starts.size();
  const auto body = [&](int64_t first, int64_t end) {
    const Scratch room(launch.allocator, from.length, kPitch);
    std::byte* panel = room.data();
    View in = from.starts;
    View out = to.starts;
    for (; first < end; first += width) {
      const int64_t count = std::min(width, end - first);
      if (count == width && operands.widen == nullptr &&
          in.IsRun(first, count) && out.IsRun(first, count)) {
        loops.panel(to.starts.Address(first), to.stride * size,
                    from.starts.Address(first), from.stride * size, from.length,
                    panel);
        continue;
      }
      if (count < width) std::memset(panel, 0, from.length * kPitch);
      for (int64_t i = 0; i < from.length; ++i) {
        std::byte* row = panel + i * kPitch;
        in.Rebase(from.starts.data() + i * from.stride * size);
        const std::byte* found = in.Read(first, count, row, operands.widen);
        if (found != row) std::memcpy(row, found, count * size);
      }
      loops.panel(panel, kPitch, panel, kPitch, from.length, panel);
      for (int64_t i = 0; i < to.length; ++i) {
        out.Rebase(to.starts.data() + i * to.stride * size);
        operands.Write(out, first, count, panel + i * kPitch);
      }
    }
  };
  launch.For(from.starts.count(), GrainFor(2 * width * from.length) * width,
             body);
}

template <SoftmaxLoops NormLoops::* kForm>
void Softmax(const Launch& launch, const NormLoops& loops, const TpCall& call) {
  const Operands operands(launch, call, call.attrs[0].i);
  if (operands.from.prefers_batches()) {
    SoftmaxInPanels(launch, loops.*kForm, operands);
  } else {
    MapRows(launch, operands, (loops.*kForm).rows);
  }
  operands.Finish(call);
}

// An optional input as a row in the compute dtype, in `room` if need be.
const void* RowOf(const TpCall& call, size_t index, const Operands& operands,
                  float absent, std::byte* room) {
  const int64_t length = operands.from.length;
  if (index < call.num_inputs && call.inputs[index] != nullptr) {
    return View(*call.inputs[index], {&length, 1})
        .Read(0, length, room, operands.widen);
  }
  if (operands.size == sizeof(float)) {
    std::fill_n(reinterpret_cast<float*>(room), length, absent);
  } else {
    std::fill_n(reinterpret_cast<double*>(room), length, absent);
  }
  return room;
}

template <bool kCentered>
void LayerNorm(const Launch& launch, const NormLoops& loops,
               const TpCall& call) {
  const Operands operands(launch, call, call.inputs[0]->rank - 1);
  const int64_t row_bytes = operands.from.length * operands.size;
  const Scratch room(launch.allocator, 2, row_bytes);
  const void* weight = RowOf(call, 1, operands, 1.0F, room.data());
  const void* bias = RowOf(call, 2, operands, -0.0F, room.data() + row_bytes);
  MapRows(launch, operands,
          [&](void* out, const void* in, int64_t rows, int64_t count) {
            loops.layer_norm(out, in, rows, count, weight, bias,
                             call.attrs[0].f, kCentered);
          });
  operands.Finish(call);
}

}  // namespace

Kernel FindNorm(const KernelQuery& query) {
  void (*const run)(const Launch&, const NormLoops&, const TpCall&) =
      query.op == "nn.softmax"       ? +Softmax<&NormLoops::softmax>
      : query.op == "nn.log_softmax" ? +Softmax<&NormLoops::log_softmax>
      : query.op == "nn.layer_norm"  ? +LayerNorm<true>
      : query.op == "nn.rms_norm"    ? +LayerNorm<false>
                                     : nullptr;
  if (run == nullptr) return nullptr;
  const NormLoops loops =
      query.loops.norm.Find("nn", ComputeDtype(query.operands));
  if (loops.layer_norm == nullptr) return nullptr;
  return [loops, run](const Launch& launch, const TpCall& call) {
    if (tp_num_elements(call.results[0]) > 0) run(launch, loops, call);
  };
}

}  // namespace tp::cpu
