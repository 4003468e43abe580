// sum, prod, mean, max and min.
//
// The order in which elements are combined follows from their layout
// alone, so the number of threads never changes a result. It is pairwise, so
// rounding errors grow with the logarithm of the length.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <complex>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "plugins/cpu/device/view.h"
#include "plugins/cpu/kernels/kernel.h"

namespace tp::cpu {
namespace {

// About so many elements are folded by one task.
constexpr int64_t kChunk = int64_t{1} << 15;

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

// The loops of one function, which give results of the compute dtype.
struct FoldLoops {
  FoldLoops(const Loops& loops, std::string_view function, DLDataType dtype)
      : widen(loops.Widen(dtype)),
        combine(loops.map.Find(function, ComputeDtype(dtype))),
        merge(loops.merge.Find(function, ComputeDtype(dtype))),
        fold(loops.fold.Find(function, ComputeDtype(dtype))),
        fold_rows(loops.fold_rows.Find(function, ComputeDtype(dtype))),
        size(SizeOf(ComputeDtype(dtype))) {}

  MapLoop widen;
  MapLoop combine;
  MapLoop merge;
  FoldLoop fold;
  FoldRowsLoop fold_rows;
  int64_t size;
};

// Folds one result at a time, or a few. Each chunk of the reduced elements
// gives a row of partial results.
class RowFolder {
 public:
  RowFolder(const FoldLoops& loops, const Split& split)
      : loops_(loops), split_(split) {}

  int64_t chunks() const { return DivideUp(split_.reduced.count(), kChunk); }

  void Run(const Launch& launch, std::byte* out) const {
    const View& kept = split_.kept;
    const int64_t length = split_.reduced.count();
    const bool whole_rows = loops_.fold_rows != nullptr && chunks() == 1 &&
                            kept.count() >= 4 &&
                            IsRun(split_.reduced, 0, length);
    const auto body = [&](int64_t task, int64_t end) {
      View row = split_.reduced;
      while (task < end) {
        std::byte* to = out + task * loops_.size;
        if (whole_rows) {
          const auto [rows, stride] = kept.last();
          const int64_t count = std::min(rows - task % rows, end - task);
          loops_.fold_rows(to, kept.Address(task), stride, count, length);
          task += count;
        } else {
          const int64_t begin = task / kept.count() * kChunk;
          row.Rebase(kept.Address(task++ % kept.count()));
          Fold(row, begin, std::min(begin + kChunk, length), to);
        }
      }
    };
    launch.For(chunks() * kept.count(), GrainFor(std::min(kChunk, length) / 2),
               body);
  }

 private:
  bool IsRun(const View& row, int64_t begin, int64_t count) const {
    return loops_.widen == nullptr && row.IsRun(begin, count);
  }

  void Fold(const View& row, int64_t begin, int64_t end, std::byte* out) const {
    Tile tile;
    const int64_t step = kTileBytes / loops_.size;
    if (end - begin <= step || IsRun(row, begin, end - begin)) {
      const int64_t count = end - begin;
      return loops_.fold(out, row.Read(begin, count, tile.data(), loops_.widen),
                         count);
    }
    std::array<Scalar, kChunk * sizeof(Scalar) / kTileBytes> room;
    auto* partial = reinterpret_cast<std::byte*>(room.data());
    int64_t tiles = 0;
    for (; begin < end; begin += step, ++tiles) {
      Fold(row, begin, std::min(begin + step, end),
           partial + tiles * loops_.size);
    }
    loops_.fold(out, partial, tiles);
  }

  const FoldLoops& loops_;
  const Split& split_;
};

// Folds a band of results at once, by combining rows of them. Each chunk of the
// rows gives a row of partial results.
class ColumnFolder {
 public:
  ColumnFolder(const FoldLoops& loops, const Split& split)
      : loops_(loops), split_(split), narrow_(HasNarrowRows(split)) {
    const View& kept = split.kept;
    row_ =
        narrow_ || kept.last().length >= 64 ? kept.last().length : kept.count();
    // Memory is read faster in long runs, but gathering wants a tile.
    const bool in_place = loops.widen == nullptr && kept.IsRun(0, row_);
    width_ = std::min((in_place ? 4 : 1) * kTileBytes / loops.size, row_);
    chunk_ = std::max(kChunk / width_, 4 * kRowsMerged);
  }

  static bool Suits(const Split& split) {
    if (HasNarrowRows(split)) return true;
    if (split.kept.count() < 4) return false;
    return split.reduced.count() < 8 ||
           (split.kept.last().length >= 4 &&
            std::abs(split.kept.last().stride) <
                std::abs(split.reduced.last().stride));
  }

  int64_t chunks() const { return DivideUp(split_.reduced.count(), chunk_); }

  void Run(const Launch& launch, std::byte* out) const {
    const int64_t results = split_.kept.count();
    const int64_t length = split_.reduced.count();
    const int64_t per_row = DivideUp(row_, width_);
    const int64_t per_chunk = results / row_ * per_row;
    const int64_t band_bytes = narrow_ ? kTileBytes : width_ * loops_.size;
    const auto body = [&](int64_t task, int64_t last_task) {
      const Scratch room(launch.allocator, kMostBands, band_bytes);
      View columns = split_.kept;
      for (; task < last_task; ++task) {
        const int64_t part = task / per_chunk;
        const int64_t begin = part * chunk_;
        const int64_t end = std::min(begin + chunk_, length);
        const int64_t column = task % per_row * width_;
        const int64_t first = task % per_chunk / per_row * row_ + column;
        std::byte* to = out + (part * results + first) * loops_.size;
        if (narrow_) {
          const int64_t skipped = begin * split_.reduced.last().stride;
          FoldNarrow(split_.kept.Address(first) + skipped, end - begin, to,
                     room.data());
        } else {
          const int64_t count = std::min(width_, row_ - column);
          Fold({split_.reduced, columns, first, count, loops_.widen}, begin,
               end, to, room.data());
        }
      }
    };
    launch.For(chunks() * per_chunk,
               GrainFor(width_ * std::min(chunk_, length) / 2), body);
  }

 private:
  // So many rows are combined one after another, two at a time or by `merge`.
  static constexpr int64_t kRowsInTurn = 16;
  static constexpr int64_t kRowsMerged = 1 + 8 * (kMergeInputs - 1);
  // The temporary bands that Fold needs: one for each halving of a chunk, and a
  // few to spare.
  static constexpr int64_t kMostBands = std::bit_width(uint64_t{kChunk});

  // A band of columns. Its row i is `count` elements of `columns` from `first`
  // on, with `columns` rebased to element i of `rows`.
  struct Band {
    const View& rows;
    View& columns;
    int64_t first;
    int64_t count;
    MapLoop widen;
  };

  // Whether many short, dense rows follow one another with no gap.
  static bool HasNarrowRows(const Split& split) {
    const int64_t width = split.kept.last().length;
    return split.kept.has_dense_rows() && width > 1 && width <= 128 &&
           split.reduced.rank() == 1 && split.reduced.count() >= 16 &&
           split.reduced.last().stride == width * split.kept.size();
  }

  // Treats each group of narrow rows as one wide row, folds those, and then
  // folds the one group that results.
  void FoldNarrow(std::byte* in, int64_t count, std::byte* out,
                  std::byte* room) const {
    const auto fold = [&](std::byte* data, int64_t size, MapLoop widen,
                          int64_t rows, int64_t width, std::byte* to) {
      View starts(data, size);
      starts.Append(rows, width);
      View columns(data, size, width);
      Fold({starts, columns, 0, width, widen}, 0, rows, to, room + kTileBytes);
    };
    const int64_t size = split_.kept.size();
    const auto group = static_cast<int64_t>(std::bit_floor<uint64_t>(std::clamp(
        count / kMergeInputs, int64_t{1}, kTileBytes / loops_.size / width_)));
    fold(in, size, loops_.widen, count / group, group * width_, room);
    if (const int64_t rest = count % group * width_; rest > 0) {
      const std::array<const void*, 2> both = {
          room, View(in, size, count * width_)
                    .Read(count * width_ - rest, rest, room + kTileBytes,
                          loops_.widen)};
      loops_.combine(room, both.data(), rest);
    }
    fold(room, loops_.size, nullptr, group, width_, out);
  }

  // Combines rows [begin, end) of a band.
  void Fold(const Band& band, int64_t begin, int64_t end, std::byte* out,
            std::byte* room) const {
    const auto& [rows, columns, first, count, widen] = band;
    const bool merges = loops_.merge != nullptr && widen == nullptr &&
                        columns.IsRun(first, count);
    std::array<const void*, kMergeInputs> in = {out, room};
    if (const int64_t leaf = merges ? kRowsMerged : kRowsInTurn;
        end - begin > leaf) {
      const int64_t middle = begin + DivideUp(end - begin, 2 * leaf) * leaf;
      Fold(band, begin, middle, out, room);
      Fold(band, middle, end, room, room + count * loops_.size);
      return loops_.combine(out, in.data(), count);
    }
    columns.Rebase(rows.Address(begin++));
    const int64_t offset = columns.Address(first) - columns.data();
    in[0] = columns.Read(first, count, out, widen);
    while (merges && end - begin >= kMergeInputs - 1) {
      for (int64_t i = 1; i < kMergeInputs; ++i) {
        in[i] = rows.Address(begin++) + offset;
      }
      loops_.merge(out, in.data(), count);
      in[0] = out;
    }
    while (begin < end) {
      columns.Rebase(rows.Address(begin++));
      in[1] = columns.Read(first, count, room, widen);
      loops_.combine(out, in.data(), count);
      in[0] = out;
    }
    if (in[0] != out) std::memcpy(out, in[0], count * loops_.size);
  }

  const FoldLoops& loops_;
  const Split& split_;
  bool narrow_;
  int64_t row_;  // No band crosses a multiple of this.
  int64_t width_;
  int64_t chunk_;
};

// Neither view is empty.
void FoldSplit(const Launch& launch, const FoldLoops& loops, const Split& split,
               std::byte* out) {
  const auto run = [&](const auto& folder) {
    if (folder.chunks() == 1) return folder.Run(launch, out);
    const int64_t results = split.kept.count();
    const Scratch partial(launch.allocator, folder.chunks() * results,
                          loops.size);
    folder.Run(launch, partial.data());
    Split rest = {View(partial.data(), loops.size, results),
                  View(partial.data(), loops.size)};
    rest.reduced.Append(folder.chunks(), results);
    FoldLoops wide = loops;
    wide.widen = nullptr;
    FoldSplit(launch, wide, rest, out);
  };
  if (ColumnFolder::Suits(split)) return run(ColumnFolder(loops, split));
  run(RowFolder(loops, split));
}

// IsLost says whether a product stays NaN whatever its further factors are.
// Times multiplies as std::complex does, but without its slow attempt to
// recover an infinity.
template <typename T>
bool IsLost(T x) {
  return std::isnan(x);
}
template <typename T>
bool IsLost(std::complex<T> z) {
  return IsLost(z.real()) && IsLost(z.imag());
}
template <typename T>
T Times(T a, T b) {
  return a * b;
}
template <typename T>
std::complex<T> Times(std::complex<T> a, std::complex<T> b) {
  return {a.real() * b.real() - a.imag() * b.imag(),
          a.real() * b.imag() + a.imag() * b.real()};
}

// One part of a product may overflow while another holds a zero, as in 0 * 1 *
// ... * 99. That gives a false NaN. So each result that is NaN is computed
// again, one factor after another.
template <typename T>
void RetakeProducts(const Split& split, MapLoop widen, std::byte* results) {
  constexpr int64_t kRun = kTileBytes / sizeof(T);
  View row = split.reduced;
  Tile tile;
  const auto read = [&](int64_t first, int64_t count) {
    return reinterpret_cast<const T*>(
        row.Read(first, count, tile.data(), widen));
  };
  for (int64_t i = 0; i < split.kept.count(); ++i) {
    T& result = reinterpret_cast<T*>(results)[i];
    if (!std::isunordered(std::real(result), std::imag(result))) continue;
    row.Rebase(split.kept.Address(i));
    T product = *read(0, 1);
    for (int64_t done = 1; done < row.count() && !IsLost(product);
         done += kRun) {
      const int64_t count = std::min(kRun, row.count() - done);
      const T* factors = read(done, count);
      for (int64_t k = 0; k < count; ++k) product = Times(product, factors[k]);
    }
    result = product;
  }
}

using Retake = void (*)(const Split&, MapLoop widen, std::byte* results);

Retake RetakeFor(DLDataType dtype) {
  if (dtype == kFloat32) return RetakeProducts<float>;
  if (dtype == kDtypeOf<double>) return RetakeProducts<double>;
  if (dtype == kComplex64) return RetakeProducts<std::complex<float>>;
  return dtype == kComplex128 ? RetakeProducts<std::complex<double>> : nullptr;
}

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
      : loops_(loops, reduction.function, dtype),
        identity_(reduction.identity),
        size_(SizeOf(ComputeDtype(dtype))),
        from_int64_(loops.Cast(kDtypeOf<int64_t>, ComputeDtype(dtype))),
        narrow_(loops.Narrow(dtype)) {
    if (reduction.op == "mean") {
      divide_ = loops.map.Find("divide", ComputeDtype(dtype));
      valid_ = divide_ != nullptr;
    }
    if (reduction.op == "prod") retake_ = RetakeFor(ComputeDtype(dtype));
  }

  explicit operator bool() const { return valid_ && loops_.fold != nullptr; }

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
      FoldSplit(launch, loops_, split, wide);
      if (retake_ != nullptr) retake_(split, loops_.widen, wide);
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

  FoldLoops loops_;
  int64_t identity_;
  int64_t size_;
  MapLoop from_int64_;
  MapLoop narrow_;
  Retake retake_ = nullptr;
  MapLoop divide_ = nullptr;
  bool valid_ = true;
};

}  // namespace

Kernel FindReduction(const KernelQuery& query) {
  for (const Reduction& reduction : kReductions) {
    if (reduction.op != query.op || query.operands != query.result) continue;
    const Reducer reducer(query.loops, reduction, query.operands);
    if (reducer) return reducer;
  }
  return nullptr;
}

}  // namespace tp::cpu
