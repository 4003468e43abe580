// argmax and argmin.

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "plugins/cpu/device/lines.h"
#include "plugins/cpu/device/view.h"
#include "plugins/cpu/kernels/kernel.h"

namespace tp::cpu {
namespace {

class Searcher {
 public:
  Searcher(const Loops& loops, std::string_view op, DLDataType dtype)
      : widen_(loops.Widen(dtype)),
        fold_(loops.fold.Find(op == "argmax" ? "maximum" : "minimum",
                              ComputeDtype(dtype))),
        search_(loops.search.Find(op, ComputeDtype(dtype))),
        track_(loops.track.Find(op, ComputeDtype(dtype))),
        size_(SizeOf(ComputeDtype(dtype))) {}

  explicit operator bool() const { return search_ != nullptr; }

  void operator()(const Launch& launch, const TpCall& call) const {
    auto* out = reinterpret_cast<int64_t*>(launch.Allocate(*call.results[0]));
    if (out == nullptr) return;
    if (call.attrs[0].kind == TP_NONE) {
      *out = SearchLine(View(*call.inputs[0]));
      return;
    }
    const Lines lines(*call.inputs[0], call.attrs[0].i);
    const int64_t count = lines.starts.count();
    if (track_ != nullptr &&
        (lines.prefers_batches() || (lines.length < 24 && count >= 16)) &&
        lines.length <= INT32_MAX) {
      const int64_t grain =
          GrainFor(kLinesAtOnce * lines.length) * kLinesAtOnce;
      return launch.For(count, grain, [&](int64_t first, int64_t end) {
        for (; first < end; first += kLinesAtOnce) {
          SearchManyLines(lines, first, std::min(kLinesAtOnce, end - first),
                          out);
        }
      });
    }
    launch.For(count, GrainFor(lines.length), [&](int64_t i, int64_t end) {
      for (; i < end; ++i) out[i] = SearchLine(lines.Line(i));
    });
  }

 private:
  static constexpr int64_t kLinesAtOnce = kTileBytes / sizeof(int64_t);

  int64_t SearchLine(const View& line) const {
    Tile tile;
    Scalar best;
    int64_t position = 0;
    const int64_t step = kTileBytes / size_;
    for (int64_t begin = 0; begin < line.count(); begin += step) {
      const int64_t count = std::min(step, line.count() - begin);
      const std::byte* in = line.Read(begin, count, tile.data(), widen_);
      if (begin == 0) {
        std::memcpy(best.data(), in, size_);
      } else {
        // Folding is faster than searching, and rules most tiles out.
        Scalar extreme;
        Scalar trial = best;
        fold_(extreme.data(), in, count);
        if (search_(trial.data(), extreme.data(), 1) < 0) continue;
      }
      position = begin + std::max<int64_t>(search_(best.data(), in, count), 0);
    }
    return position;
  }

  void SearchManyLines(const Lines& lines, int64_t first, int64_t count,
                       int64_t* out) const {
    Tile best;
    Tile tile;
    std::array<int32_t, kLinesAtOnce> where{};
    View row = lines.starts;
    std::memcpy(best.data(), row.Read(first, count, tile.data(), widen_),
                count * size_);
    for (int32_t i = 1; i < lines.length; ++i) {
      row.Rebase(row.data() + lines.stride * row.size());
      track_(best.data(), where.data(),
             row.Read(first, count, tile.data(), widen_), i, count);
    }
    std::copy_n(where.begin(), count, out + first);
  }

  MapLoop widen_;
  FoldLoop fold_;
  SearchLoop search_;
  TrackLoop track_;
  int64_t size_;
};

}  // namespace

Kernel FindArgmax(const KernelQuery& query) {
  const Searcher searcher(query.loops, query.op, query.operands);
  return searcher ? Kernel(searcher) : nullptr;
}

}  // namespace tp::cpu
