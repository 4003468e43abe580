// sum, prod, mean, max, min, argmax and argmin.
//
// The order in which elements are combined follows from the shape and strides
// alone, so the number of threads never changes a result. It is pairwise, so
// rounding errors grow with the logarithm of the length.

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "plugins/cpu/kernel.h"
#include "plugins/cpu/view.h"

namespace tp::cpu {
namespace {

// The most that one task folds into a result: elements of a row, or rows.
constexpr int64_t kRowChunk = int64_t{1} << 15;
constexpr int64_t kColumnChunk = 512;
// So many rows are combined one after another.
constexpr int64_t kRowsInTurn = 16;

struct alignas(16) Scalar : std::array<std::byte, 16> {};

// Result i combines all of `reduced`, rebased to element i of `kept`.
struct Split {
  View kept;
  View reduced;
};

Split SplitAxes(const TpTensor& x, Ints axes) {
  const View origin(DataOf(x), SizeOf(x.dtype));
  Split split = {origin, origin};
  for (int axis = 0; axis < x.rank; ++axis) {
    if (std::ranges::find(axes, axis) == axes.end()) {
      split.kept.AppendAxis(x, axis);
    }
  }
  // Any order will do, and that of memory is the fastest.
  std::array<int64_t, TP_MAX_RANK> order;
  const auto end = std::ranges::copy(axes, order.begin()).out;
  std::sort(order.begin(), end,
            [&](int64_t a, int64_t b) { return x.strides[a] > x.strides[b]; });
  for (auto axis = order.begin(); axis != end; ++axis) {
    split.reduced.AppendAxis(x, *axis);
  }
  return split;
}

// Folds with one function, giving dense results of the compute dtype.
class Folder {
 public:
  Folder(const Loops& loops, std::string_view function, DLDataType dtype)
      : widen_(loops.Widen(dtype)),
        combine_(loops.map.Find(function, ComputeDtype(dtype))),
        fold_(loops.fold.Find(function, ComputeDtype(dtype))),
        size_(SizeOf(ComputeDtype(dtype))) {}

  explicit operator bool() const { return fold_ != nullptr; }

  // Neither view is empty.
  void Run(const Launch& launch, const Split& split, std::byte* out) const {
    const int64_t results = split.kept.count();
    const bool by_columns = PrefersColumns(split);
    const int64_t chunk = by_columns ? kColumnChunk : kRowChunk;
    const int64_t chunks = DivideUp(split.reduced.count(), chunk);
    if (chunks == 1) return RunChunks(launch, split, by_columns, chunk, out);

    const Scratch partial(launch.allocator, chunks * results, size_);
    RunChunks(launch, split, by_columns, chunk, partial.data());
    Split rest = {View(partial.data(), size_, results),
                  View(partial.data(), size_)};
    rest.reduced.Append(chunks, results);
    Folder wide = *this;
    wide.widen_ = nullptr;
    wide.Run(launch, rest, out);
  }

 private:
  // Whether to compute a tile of results at once, rather than one at a time.
  static bool PrefersColumns(const Split& split) {
    if (split.kept.count() < 4) return false;
    return split.reduced.count() < 16 ||
           (split.kept.last().length >= 4 &&
            std::abs(split.kept.last().stride) <
                std::abs(split.reduced.last().stride));
  }

  // Writes a row of results for each chunk of the reduced elements.
  void RunChunks(const Launch& launch, const Split& split, bool by_columns,
                 int64_t chunk, std::byte* out) const {
    const int64_t results = split.kept.count();
    const int64_t length = split.reduced.count();
    // A task's results are one tile at most, and stay within a long row.
    const int64_t row = by_columns && split.kept.last().length >= 64
                            ? split.kept.last().length
                            : results;
    const int64_t width = by_columns ? std::min(kTileBytes / size_, row) : 1;
    const int64_t per_row = DivideUp(row, width);
    const int64_t per_chunk = results / row * per_row;
    const int64_t grain = GrainFor(width * std::min(chunk, length) / 2);
    launch.For(DivideUp(length, chunk) * per_chunk, grain,
               [&](int64_t task, int64_t last_task) {
                 View view = by_columns ? split.kept : split.reduced;
                 for (; task < last_task; ++task) {
                   const int64_t part = task / per_chunk;
                   const int64_t begin = part * chunk;
                   const int64_t end = std::min(begin + chunk, length);
                   if (by_columns) {
                     const int64_t column = task % per_row * width;
                     const int64_t first =
                         task % per_chunk / per_row * row + column;
                     FoldColumns(split.reduced, begin, end, view, first,
                                 std::min(width, row - column),
                                 out + (part * results + first) * size_);
                   } else {
                     view.Rebase(split.kept.Address(task % per_chunk));
                     FoldRow(view, begin, end, out + task * size_);
                   }
                 }
               });
  }

  void FoldRow(const View& row, int64_t begin, int64_t end,
               std::byte* out) const {
    Tile tile;
    const int64_t step = kTileBytes / size_;
    if (end - begin <= step) {
      return fold_(out, row.Read(begin, end - begin, tile.data(), widen_),
                   end - begin);
    }
    std::array<Scalar, kRowChunk * sizeof(Scalar) / kTileBytes> room;
    auto* partial = reinterpret_cast<std::byte*>(room.data());
    int64_t tiles = 0;
    for (; begin < end; begin += step, ++tiles) {
      const int64_t count = std::min(step, end - begin);
      fold_(partial + tiles * size_,
            row.Read(begin, count, tile.data(), widen_), count);
    }
    fold_(out, partial, tiles);
  }

  // Combines rows [begin, end) for `count` results from `first`.
  void FoldColumns(const View& rows, int64_t begin, int64_t end, View& columns,
                   int64_t first, int64_t count, std::byte* out) const {
    Tile tile;
    std::array<const void*, 2> in = {out, tile.data()};
    if (end - begin > kRowsInTurn) {
      const int64_t middle = begin + (end - begin) / 2;
      FoldColumns(rows, begin, middle, columns, first, count, out);
      FoldColumns(rows, middle, end, columns, first, count, tile.data());
      return combine_(out, in.data(), count);
    }
    columns.Rebase(rows.Address(begin));
    in[0] = columns.Read(first, count, out, widen_);
    for (int64_t row = begin + 1; row < end; ++row) {
      columns.Rebase(rows.Address(row));
      in[1] = columns.Read(first, count, tile.data(), widen_);
      combine_(out, in.data(), count);
      in[0] = out;
    }
    if (in[0] != out) std::memcpy(out, in[0], count * size_);
  }

  MapLoop widen_;
  MapLoop combine_;
  FoldLoop fold_;
  int64_t size_;
};

struct Reduction {
  std::string_view op;
  std::string_view function;
  int64_t identity;  // Where there is none, the runtime refuses an empty axis.
};

constexpr std::array<Reduction, 5> kReductions = {{{"sum", "add", 0},
                                                   {"mean", "add", 0},
                                                   {"prod", "multiply", 1},
                                                   {"max", "maximum", 0},
                                                   {"min", "minimum", 0}}};

class Reducer {
 public:
  Reducer(const Loops& loops, const Reduction& reduction, DLDataType dtype)
      : folder_(loops, reduction.function, dtype),
        identity_(reduction.identity),
        size_(SizeOf(ComputeDtype(dtype))),
        from_int64_(loops.Cast(kDtypeOf<int64_t>, ComputeDtype(dtype))),
        narrow_(loops.Narrow(dtype)) {
    if (reduction.op == "mean") {
      divide_ = loops.map.Find("divide", ComputeDtype(dtype));
      valid_ = divide_ != nullptr;
    }
  }

  explicit operator bool() const { return valid_ && folder_; }

  void operator()(const Launch& launch, const TpCall& call) const {
    std::byte* out = launch.Allocate(*call.results[0]);
    if (out == nullptr) return;
    const Split split = SplitAxes(*call.inputs[0], IntsOf(call.attrs[0]));
    const int64_t results = split.kept.count();
    const Scratch scratch(launch.allocator, narrow_ ? results : 0, size_);
    std::byte* wide = narrow_ ? scratch.data() : out;
    if (split.reduced.count() == 0) {
      Fill(wide, results, identity_);
    } else {
      folder_.Run(launch, split, wide);
    }
    if (divide_ != nullptr) Divide(wide, results, split.reduced.count());
    const void* in = wide;
    if (narrow_ != nullptr) narrow_(out, &in, results);
  }

 private:
  void Fill(std::byte* out, int64_t count, int64_t value) const {
    Scalar element;
    const void* in = &value;
    from_int64_(element.data(), &in, 1);
    CopyRun(out, size_, element.data(), 0, count, size_);
  }

  void Divide(std::byte* values, int64_t count, int64_t divisor) const {
    Tile tile;
    const int64_t step = std::min(kTileBytes / size_, count);
    Fill(tile.data(), step, divisor);
    for (int64_t i = 0; i < count; i += step) {
      const std::array<const void*, 2> in = {values + i * size_, tile.data()};
      divide_(values + i * size_, in.data(), std::min(step, count - i));
    }
  }

  Folder folder_;
  int64_t identity_;
  int64_t size_;
  MapLoop from_int64_;
  MapLoop narrow_;
  MapLoop divide_ = nullptr;
  bool valid_ = true;
};

// argmax or argmin.
class Searcher {
 public:
  Searcher(const Loops& loops, std::string_view op, DLDataType dtype)
      : widen_(loops.Widen(dtype)),
        fold_(loops.fold.Find(op == "argmax" ? "maximum" : "minimum",
                              ComputeDtype(dtype))),
        search_(loops.search.Find(op, ComputeDtype(dtype))),
        size_(SizeOf(ComputeDtype(dtype))) {}

  explicit operator bool() const { return search_ != nullptr; }

  void operator()(const Launch& launch, const TpCall& call) const {
    auto* out = reinterpret_cast<int64_t*>(launch.Allocate(*call.results[0]));
    if (out == nullptr) return;
    const TpTensor& x = *call.inputs[0];
    const TpAttr& axis = call.attrs[0];
    const Split split = axis.kind == TP_NONE
                            ? Split{View(DataOf(x), SizeOf(x.dtype)), View(x)}
                            : SplitAxes(x, {&axis.i, 1});
    launch.For(split.kept.count(), GrainFor(split.reduced.count()),
               [&](int64_t begin, int64_t end) {
                 View row = split.reduced;
                 for (int64_t i = begin; i < end; ++i) {
                   row.Rebase(split.kept.Address(i));
                   out[i] = SearchRow(row);
                 }
               });
  }

 private:
  int64_t SearchRow(const View& row) const {
    Tile tile;
    Scalar best;
    int64_t position = 0;
    const int64_t step = kTileBytes / size_;
    for (int64_t begin = 0; begin < row.count(); begin += step) {
      const int64_t count = std::min(step, row.count() - begin);
      const std::byte* in = row.Read(begin, count, tile.data(), widen_);
      if (begin == 0) {
        std::memcpy(best.data(), in, size_);
      } else {
        // Folding is far faster than searching, and rules most tiles out.
        Scalar extreme;
        Scalar trial = best;
        fold_(extreme.data(), in, count);
        if (search_(trial.data(), extreme.data(), 1) < 0) continue;
      }
      position = begin + std::max<int64_t>(search_(best.data(), in, count), 0);
    }
    return position;
  }

  MapLoop widen_;
  FoldLoop fold_;
  SearchLoop search_;
  int64_t size_;
};

}  // namespace

Kernel FindReduction(const KernelQuery& query) {
  if (const Searcher searcher(query.loops, query.op, query.operands);
      searcher) {
    return searcher;
  }
  for (const Reduction& reduction : kReductions) {
    if (reduction.op != query.op || query.operands != query.result) continue;
    const Reducer reducer(query.loops, reduction, query.operands);
    if (reducer) return reducer;
  }
  return nullptr;
}

}  // namespace tp::cpu
