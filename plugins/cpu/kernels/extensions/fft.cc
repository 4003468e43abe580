// Fourier transforms along one axis, several signals at a time.

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string_view>
#include <utility>

#include "plugins/cpu/device/lines.h"
#include "plugins/cpu/device/view.h"
#include "plugins/cpu/kernels/kernel.h"
#include "plugins/cpu/simd/fourier_loops.h"

namespace tp::cpu {
namespace {

double Scale(std::string_view norm, bool forward, int64_t n) {
  if (norm == "ortho") return 1 / std::sqrt(n);
  return (norm == "forward") == forward ? 1.0 / n : 1;
}

// Keeps the last plan, since making one takes about as long as transforming a
// signal. A call takes it out while it runs, so this needs no lock.
class LastPlan {
 public:
  struct Entry {
    const FourierLoops* loops;
    Fourier transform;
    FourierLoops::Plan plan;
  };

  LastPlan() = default;
  LastPlan(const LastPlan&) = delete;
  LastPlan& operator=(const LastPlan&) = delete;
  ~LastPlan() { delete entry_.load(); }

  // Makes a plan if the last was another.
  std::unique_ptr<Entry> Take(const FourierLoops& loops,
                              const Fourier& transform) {
    std::unique_ptr<Entry> last(entry_.exchange(nullptr));
    if (last != nullptr && last->loops == &loops &&
        last->transform == transform) {
      return last;
    }
    return std::make_unique<Entry>(
        Entry{&loops, transform, loops.plan(transform)});
  }

  void Keep(std::unique_ptr<Entry> entry) {
    // Large plans are not kept: each compiled program has a LastPlan of its
    // own, and a plan for a prime length takes 64 bytes for each point.
    constexpr int64_t kMostPoints = 1 << 16;
    if (entry->transform.n <= kMostPoints)
      delete entry_.exchange(entry.release());
  }

 private:
  std::atomic<Entry*> entry_ = nullptr;
};

class Transformer {
 public:
  // `part` is the dtype of a real number.
  Transformer(const Loops& loops, DLDataType part, bool real, bool forward)
      : part_(part),
        wide_(loops.fourier.Find("fft", part)),
        real_(real),
        forward_(forward) {}

  void operator()(const Launch& launch, const TpCall& call) const {
    if (launch.Allocate(*call.results[0]) == nullptr) return;
    const int64_t n = call.attrs[0].i;
    const int64_t bins = real_ ? n / 2 + 1 : n;
    // The input is cut, or padded with zeros.
    const int64_t needed = forward_ ? n : bins;
    Lines from(*call.inputs[0], call.attrs[1].i);
    from.length = std::min(from.length, needed);
    const Lines to(*call.results[0], call.attrs[1].i);
    const int64_t signals = to.starts.count();

    const FourierLoops& loops = LoopsFor(signals, bins);
    auto entry = last_->Take(
        loops, {n, real_, forward_, Scale(call.attrs[2].string, forward_, n)});
    const int64_t lanes = loops.lanes;
    const int64_t reals = lanes * SizeOf(part_);  // The bytes of a row of them.
    const int64_t in_pitch = lanes * from.starts.size();
    const int64_t out_pitch = lanes * to.starts.size();
    // One dense complex result is already laid out as a panel, so it is
    // transformed in the result's memory.
    const bool in_place = lanes == 1 && to.stride == 1 && (forward_ || !real_);
    const auto transform = [&](int64_t i, int64_t end) {
      const Scratch room(launch.allocator, in_place ? 0 : bins, 2 * reals);
      for (; i < end; ++i) {
        std::byte* panel = in_place ? to.starts.Address(i) : room.data();
        std::byte* in = panel + (real_ && forward_ ? reals : 0);
        const std::byte* out = panel + (real_ && !forward_ ? reals : 0);
        const int64_t count = std::min(lanes, signals - i * lanes);
        const int64_t filled = count == lanes ? from.length : 0;
        std::memset(in + filled * in_pitch, 0, (needed - filled) * in_pitch);
        from.ToPanel(launch.loops, i * lanes, count, in, in_pitch);
        entry->plan(panel);
        if (!in_place)
          to.FromPanel(launch.loops, i * lanes, count, out, out_pitch);
      }
    };
    launch.For(DivideUp(signals, lanes), GrainFor(n * lanes), transform);
    last_->Keep(std::move(entry));
  }

 private:
  // The widest loops whose lanes are mostly used. A panel of wide vectors must
  // also stay in the second-level cache, beside pocketfft's copy of it.
  const FourierLoops& LoopsFor(int64_t signals, int64_t bins) const {
    constexpr int64_t kMostBytes = 512 << 10;
    if (wide_ != nullptr && 2 * signals > wide_->lanes &&
        bins <= kMostBytes / (2 * wide_->lanes * SizeOf(part_))) {
      return *wide_;
    }
    const FourierLoops& narrow = NarrowFourierLoops(part_);
    return 2 * signals > narrow.lanes ? narrow : SingleFourierLoops(part_);
  }

  DLDataType part_;
  const FourierLoops* wide_;
  bool real_;
  bool forward_;
  std::shared_ptr<LastPlan> last_ = std::make_shared<LastPlan>();
};

}  // namespace

Kernel FindFft(const KernelQuery& query) {
  const int parts = query.operands.code == kDLComplex ? 2 : 1;
  const DLDataType part =
      query.operands.bits / parts == 32 ? kFloat32 : kDtypeOf<double>;
  const auto make = [&](bool real, bool forward) {
    return Transformer(query.loops, part, real, forward);
  };
  if (query.op == "fft.fft") return make(false, true);
  if (query.op == "fft.ifft") return make(false, false);
  if (query.op == "fft.rfft") return make(true, true);
  if (query.op == "fft.irfft") return make(true, false);
  return nullptr;
}

}  // namespace tp::cpu
