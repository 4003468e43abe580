// empty, copy, assign and concat.

#include "plugins/cpu/copy.h"

#include <algorithm>
#include <span>

namespace tp::cpu {
namespace {

// The edge of the squares in which a transposed matrix is copied, so that every
// cache line that is read or written is used in full.
constexpr int64_t kSquare = 64;

// Copies `from` if its last two axes are a transposed matrix.
bool CopyTransposed(const Launch& launch, const View& from, std::byte* out) {
  if (from.rank() < 2 || from.has_dense_rows()) return false;
  View batch = from;
  const View::Axis columns = batch.PopAxis();
  const View::Axis rows = batch.PopAxis();
  const int64_t size = from.size();
  if (rows.stride != size || columns.stride == 0 ||
      std::min(rows.length, columns.length) < 4) {
    return false;
  }
  const int64_t bands = DivideUp(rows.length, kSquare);
  const int64_t grain = GrainFor(kSquare * columns.length);
  launch.For(batch.count() * bands, grain, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t matrix = task / bands;
      const int64_t row = task % bands * kSquare;
      const std::byte* source = batch.Address(matrix) + row * size;
      const int64_t first = (matrix * rows.length + row) * columns.length;
      for (int64_t column = 0; column < columns.length; column += kSquare) {
        Transpose(launch.loops, out + (first + column) * size,
                  columns.length * size, source + column * columns.stride,
                  columns.stride, std::min(kSquare, columns.length - column),
                  std::min(kSquare, rows.length - row), size);
      }
    }
  });
  return true;
}

void Empty(const Launch& launch, const TpCall& call) {
  launch.Allocate(*call.results[0]);
}

void CopyOp(const Launch& launch, const TpCall& call) {
  TpTensor& result = *call.results[0];
  if (Block* donated = DonatedBlock(call, 0)) {
    result.payload = donated;
  } else {
    Copy(launch, View(*call.inputs[0]), launch.Allocate(result));
  }
}

void Assign(const Launch& launch, const TpCall& call) {
  const TpTensor& value = *call.inputs[1];
  const Ints shape = ShapeOf(*call.inputs[0]);
  const View to(*call.inputs[0]);
  if (to.count() == 0) return;
  const View from(value, shape);
  // Where elements coincide, the last write wins only if there is an order.
  const Launch writer = to.OverlapsItself() ? launch.OnOneThread() : launch;
  if (!from.Overlaps(to)) return Copy(writer, from, to);

  const Scratch snapshot(launch.allocator, to.count(), to.size());
  Copy(launch, from, snapshot.data());
  Copy(writer, View(snapshot.data(), to.size(), to.count()), to);
}

void Concat(const Launch& launch, const TpCall& call) {
  TpTensor& result = *call.results[0];
  std::byte* out = launch.Allocate(result);
  if (out == nullptr) return;
  const int64_t axis = call.attrs[0].i;
  const int64_t size = SizeOf(result.dtype);
  for (const TpTensor* part : std::span(call.inputs, call.num_inputs)) {
    View to(out, size);
    for (int i = 0; i < result.rank; ++i) {
      to.Append(part->shape[i], result.strides[i]);
    }
    Copy(launch, View(*part), to);
    out += part->shape[axis] * result.strides[axis] * size;
  }
}

}  // namespace

void Copy(const Launch& launch, const View& from, const View& to) {
  if (to.is_dense() && CopyTransposed(launch, from, to.data())) return;
  launch.For(to.count(), 2 * kGrain, [&](int64_t begin, int64_t end) {
    if (to.is_dense())
      return from.Gather(begin, end - begin, to.Address(begin));
    if (from.is_dense()) {
      return to.Scatter(begin, end - begin, from.Address(begin));
    }
    Tile tile;
    const int64_t step = kTileBytes / to.size();
    for (; begin < end; begin += step) {
      const int64_t count = std::min(step, end - begin);
      to.Scatter(begin, count, from.Read(begin, count, tile.data()));
    }
  });
}

void Transpose(const Loops& loops, std::byte* out, int64_t out_stride,
               const std::byte* in, int64_t in_stride, int64_t rows,
               int64_t columns, int64_t size) {
  if (size == 4 && loops.transpose32 != nullptr) {
    return loops.transpose32(out, out_stride, in, in_stride, rows, columns);
  }
  for (int64_t j = 0; j < columns; ++j) {
    CopyRun(out + j * out_stride, size, in + j * size, in_stride, rows, size);
  }
}

Kernel FindCopy(const KernelQuery& query) {
  if (query.op == "empty") return Empty;
  if (query.op == "copy") return CopyOp;
  if (query.op == "assign") return Assign;
  if (query.op == "concat") return Concat;
  if (query.op == "astype" && query.operands == query.result) return CopyOp;
  return nullptr;
}

}  // namespace tp::cpu
