// Unary and binary ops, where and astype.

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "hwy/cache_control.h"
#include "plugins/cpu/device/view.h"
#include "plugins/cpu/kernels/copy.h"
#include "plugins/cpu/kernels/kernel.h"

namespace tp::cpu {
namespace {

constexpr size_t kMaxInputs = 3;

// Dense rows of this length are worth a call of the loop each, which saves
// gathering them into a tile.
constexpr int64_t kLongRow = 64;

// A transposed input of so many elements is copied in blocks first.
constexpr int64_t kMinTransposed = 4096;

// Reads one input, broadcast to the result's shape, a tile at a time. A tile
// that repeats, as that of a bias does, is gathered only once.
class TileReader {
 public:
  TileReader(const View& view, MapLoop widen) : view_(view), widen_(widen) {}

  // The number of elements after which the input repeats, if that is at most
  // `limit`, or else 1.
  int64_t Period(int64_t limit) const {
    const int64_t length = view_.last().length;
    return view_.rank() == 2 && view_.axis(0).stride == 0 && length <= limit
               ? length
               : 1;
  }

  // The length of the input's rows if tiles should end where rows do, and
  // otherwise its count of elements.
  int64_t LongRow(int64_t step) const {
    const auto [length, stride] = view_.last();
    const bool worth = stride == 0
                           ? length >= step
                           : stride == view_.size() && length >= kLongRow &&
                                 Period(step / 4) == 1;
    return worth ? length : view_.count();
  }

  // Decides whether two tiles that start at one address are equal, so that Read
  // can reuse the last.
  void Prepare(int64_t step, int64_t row) {
    recurs_ = view_.last().stride == 0 ? view_.last().length >= row
                                       : Period(step) > 1;
  }

  const void* Read(int64_t begin, int64_t count) {
    if (!recurs_) return view_.Read(begin, count, tile_.data(), widen_);
    const std::byte* start = view_.Address(begin);
    if (start != start_ || count > count_) {
      last_ = view_.Read(begin, count, tile_.data(), widen_);
      start_ = start;
      count_ = count;
    }
    return last_;
  }

 private:
  Tile tile_;
  const View& view_;
  MapLoop widen_;
  bool recurs_ = false;
  // The tile that was read last.
  const std::byte* last_ = nullptr;
  const std::byte* start_ = nullptr;
  int64_t count_ = 0;
};

// Whether a loop can read `input` from end to end as it lies.
bool IsPlain(const TpTensor& input, int64_t count) {
  int64_t dense = 1;
  for (int axis = input.rank - 1; axis >= 0; --axis) {
    if (input.strides[axis] != dense && input.shape[axis] != 1) return false;
    dense *= input.shape[axis];
  }
  return dense == count && IsAligned(DataOf(input), SizeOf(input.dtype));
}

// The kernel of an elementwise op. One tile at a time, `widen` converts each
// input, `loop` computes, and `narrow` converts the result. `widen` and
// `narrow` may be null. Dense inputs that need neither go to the loop whole.
class Pipeline {
 public:
  // `widest` is the size of the largest element at any step.
  Pipeline(MapLoop widen, MapLoop loop, MapLoop narrow, int64_t widest,
           DLDataType wide = kFloat32)
      : widen_(widen),
        loop_(loop),
        narrow_(narrow),
        wide_(wide),
        tile_length_(kTileBytes / widest) {}

  // A pipeline of one loop. The table may also have "streamed NAME", a form of
  // it that writes past the caches and needs a result that starts on a cache
  // line.
  Pipeline(const Loops& loops, std::string_view name, DLDataType dtype,
           int64_t widest)
      : Pipeline(nullptr, loops.map.Find(name, dtype), nullptr, widest) {
    streamed_ = loops.map.Find(std::string("streamed ").append(name), dtype);
  }

  explicit operator bool() const { return loop_ != nullptr; }

  // Most calls are small and plain, and every instruction here counts for them.
  void operator()(const Launch& launch, const TpCall& call) const {
    TpTensor& result = *call.results[0];
    int64_t count = 1;
    for (const int64_t length : ShapeOf(result)) count *= length;
    if (count == 0) return;
    if (count >= 2 * kGrain || widen_ != nullptr || narrow_ != nullptr ||
        call.donated != 0 || result.payload != nullptr) {
      return Run(launch, call, count);
    }
    std::array<const void*, kMaxInputs> in;
    for (size_t i = 0; i < call.num_inputs; ++i) {
      if (!IsPlain(*call.inputs[i], count)) return Run(launch, call, count);
      in[i] = DataOf(*call.inputs[i]);
    }
    Block* block = launch.allocator.Allocate(count, SizeOf(result.dtype));
    result.payload = block;
    loop_(block->data, in.data(), count);
  }

  MapStages stages() const { return {widen_, loop_, narrow_, wide_}; }

 private:
  using Views = std::array<View, kMaxInputs>;

  // Runs `loop` and `narrow` on at most tile_length_ elements.
  void RunTile(std::byte* out, const void* const* in, int64_t count) const {
    if (narrow_ == nullptr) return loop_(out, in, count);
    Tile tile;
    const void* wide = tile.data();
    loop_(tile.data(), in, count);
    narrow_(out, &wide, count);
  }

  [[gnu::noinline]] void Run(const Launch& launch, const TpCall& call,
                             int64_t count) const {
    TpTensor& result = *call.results[0];
    const int64_t size = SizeOf(result.dtype);
    Block* donated = nullptr;
    bool plain = widen_ == nullptr && narrow_ == nullptr;
    for (size_t i = 0; i < call.num_inputs; ++i) {
      if (donated == nullptr) donated = DonatedBlock(call, i);
      plain = plain && IsPlain(*call.inputs[i], count);
    }
    std::byte* out = donated ? donated->data : launch.Allocate(result);
    // A result that is written over an input is in the cache by then.
    const StreamLoop stream =
        donated ? nullptr : launch.StreamFor(count * size);
    if (plain) {
      launch.For(count, kGrain, [&](int64_t begin, int64_t end) {
        RunPlain(call, begin, end, out, stream);
      });
    } else {
      RunInTiles(launch, call, out, stream);
    }
    if (donated != nullptr) result.payload = donated;
  }

  void RunPlain(const TpCall& call, int64_t begin, int64_t end, std::byte* out,
                StreamLoop stream) const {
    // All operands have one dtype, but the first input may be a mask.
    const size_t last = call.num_inputs - 1;
    const std::byte* a = DataOf(*call.inputs[0]);
    const std::byte* b = DataOf(*call.inputs[std::min<size_t>(1, last)]);
    const std::byte* c = DataOf(*call.inputs[last]);
    const int64_t first_size = SizeOf(call.inputs[0]->dtype);
    const int64_t other_size = SizeOf(call.inputs[last]->dtype);
    const int64_t size = SizeOf(call.results[0]->dtype);
    const bool direct = stream != nullptr && streamed_ != nullptr &&
                        IsAligned(out + begin * size, Allocator::kAlignment);
    const auto run = [&](std::byte* to, int64_t at, int64_t count) {
      const std::array<const void*, kMaxInputs> in = {
          a + at * first_size, b + at * other_size, c + at * other_size};
      (direct ? streamed_ : loop_)(to, in.data(), count);
    };
    if (stream == nullptr) return run(out + begin * size, begin, end - begin);

    // One core reads memory faster in two places at once, and with AVX-512 much
    // slower in four.
    const int64_t streams = call.num_inputs == 1 ? 2 : 1;
    constexpr int64_t kStep = 128;
    Tile tile;
    static_assert(kStep * sizeof(Scalar) <= kTileBytes);
    const int64_t part = DivideUp(end - begin, streams * kStep) * kStep;
    for (int64_t first = begin; first < begin + part; first += kStep) {
      for (int64_t at = first; at < end; at += part) {
        const int64_t count = std::min(kStep, end - at);
        run(direct ? out + at * size : tile.data(), at, count);
        if (!direct) stream(out + at * size, tile.data(), count * size);
      }
    }
    hwy::FlushStream();
  }

  // Tiles that will be written past the caches are short, so that reading,
  // computing and writing overlap.
  int64_t streamed_length() const { return tile_length_ / 4; }

  void RunInTiles(const Launch& launch, const TpCall& call, std::byte* out,
                  StreamLoop stream) const {
    const TpTensor& result = *call.results[0];
    const auto view_of = [&](size_t i) {
      return i < call.num_inputs ? View(*call.inputs[i], ShapeOf(result))
                                 : View(nullptr, 1);
    };
    Views views = {view_of(0), view_of(1), view_of(2)};
    const int64_t count = views[0].count();
    std::array<std::optional<Scratch>, kMaxInputs> copies;
    for (size_t i = 0; i < call.num_inputs && count >= kMinTransposed; ++i) {
      View& view = views[i];
      if (!IsTransposed(view) || tp_num_elements(call.inputs[i]) < count) {
        continue;
      }
      std::byte* copy =
          copies[i].emplace(launch.allocator, count, view.size()).data();
      Copy(launch, view, copy);
      view = View(copy, view.size(), count);
    }
    launch.For(count, kGrain, [&](int64_t begin, int64_t end) {
      RunRange(views, call.num_inputs, begin, end, out, SizeOf(result.dtype),
               stream);
    });
  }

  void RunRange(const Views& views, size_t inputs, int64_t begin, int64_t end,
                std::byte* out, int64_t size, StreamLoop stream) const {
    std::array<TileReader, kMaxInputs> all = {TileReader(views[0], widen_),
                                              TileReader(views[1], widen_),
                                              TileReader(views[2], widen_)};
    const std::span readers = std::span(all).first(inputs);
    // No tile crosses a multiple of `step` or of `row`.
    int64_t step = stream != nullptr ? streamed_length() : tile_length_;
    int64_t row = views[0].count();
    int64_t period = 1;
    for (const TileReader& reader : readers) {
      row = std::min(row, reader.LongRow(step));
      period = std::max(period, reader.Period(step / 4));
    }
    for (TileReader& reader : readers) reader.Prepare(step, row);
    if (const int64_t whole = std::lcm(period, 16); whole <= step) {
      period = whole;  // Of vectors and cache lines too.
    }
    step = step / period * period;

    Tile tile;
    std::array<const void*, kMaxInputs> in{};
    int64_t in_step = step - begin % step;
    int64_t in_row = row - begin % row;
    while (begin < end) {
      const int64_t count = std::min({in_step, in_row, end - begin});
      for (size_t i = 0; i < inputs; ++i) in[i] = all[i].Read(begin, count);
      std::byte* to = out + begin * size;
      RunTile(stream != nullptr ? tile.data() : to, in.data(), count);
      if (stream != nullptr) stream(to, tile.data(), count * size);
      begin += count;
      in_step = in_step == count ? step : in_step - count;
      in_row = in_row == count ? row : in_row - count;
    }
    if (stream != nullptr) hwy::FlushStream();
  }

  MapLoop widen_;
  MapLoop loop_;
  MapLoop streamed_ = nullptr;
  MapLoop narrow_;
  DLDataType wide_;
  int64_t tile_length_;
};

Pipeline Arithmetic(const KernelQuery& query, std::string_view name) {
  const Loops& loops = query.loops;
  if (loops.map.Find(name, query.operands) != nullptr) {
    return {loops, name, query.operands, SizeOf(query.operands)};
  }
  const DLDataType compute = ComputeDtype(query.operands);
  return {loops.Widen(query.operands), loops.map.Find(name, compute),
          loops.Narrow(query.result), SizeOf(compute)};
}

// A pair of dtypes with no loop of its own goes through float32 or float64, in
// such a way that it is rounded once.
Pipeline Conversion(const Loops& loops, DLDataType from, DLDataType to) {
  int64_t widest = std::max(SizeOf(from), SizeOf(to));
  if (loops.Cast(from, to) != nullptr) return {loops, CastTo(to), from, widest};
  widest = std::max(widest, SizeOf(kFloat32));
  MapLoop widen = nullptr;
  if (loops.Cast(from, from) == nullptr) {
    widen = loops.Cast(from, kFloat32);
    if (widen == nullptr) return {nullptr, nullptr, nullptr, widest};
    from = kFloat32;
    if (const MapLoop rest = loops.Cast(from, to)) {
      return {widen, rest, nullptr, widest};
    }
  }
  const bool complex = to.code == kDLComplex;
  const DLDataType via = complex && to.bits > 64 ? kDtypeOf<double> : kFloat32;
  const MapLoop odd = complex ? nullptr : loops.map.Find("round to odd", from);
  const MapLoop first = odd != nullptr ? odd : loops.Cast(from, via);
  const MapLoop second = loops.Cast(via, to);
  return {widen, second != nullptr ? first : nullptr, second, widest, via};
}

Kernel Gelu(const KernelQuery& query) {
  const Pipeline exact = Arithmetic(query, "nn.gelu");
  const Pipeline approximate = Arithmetic(query, "nn.gelu approximate");
  if (!exact) return nullptr;
  return [=](const Launch& launch, const TpCall& call) {
    (call.attrs[0].i != 0 ? approximate : exact)(launch, call);
  };
}

Kernel Clip(const KernelQuery& query) {
  const Pipeline both = Arithmetic(query, "clip");
  const Pipeline raise = Arithmetic(query, "maximum");
  const Pipeline lower = Arithmetic(query, "minimum");
  if (!both) return nullptr;
  return [=](const Launch& launch, const TpCall& call) {
    const TpTensor* low = call.inputs[1];
    const TpTensor* high = call.inputs[2];
    if (low != nullptr && high != nullptr) return both(launch, call);
    // With neither bound, it computes minimum(x, x), which is x.
    const TpTensor* bound = low != nullptr ? low : high;
    const std::array inputs = {call.inputs[0],
                               bound != nullptr ? bound : call.inputs[0]};
    TpCall binary = call;
    binary.inputs = inputs.data();
    binary.num_inputs = inputs.size();
    binary.donated &= 1;
    (low != nullptr ? raise : lower)(launch, binary);
  };
}

Pipeline FindPipeline(const KernelQuery& query) {
  if (query.op == "astype") {
    return Conversion(query.loops, query.operands, query.result);
  }
  if (query.op == "where") {
    const DLDataType bits = {kDLUInt, query.result.bits, 1};
    return {nullptr, query.loops.map.Find("where", bits), nullptr,
            SizeOf(bits)};
  }
  return Arithmetic(query, query.op);
}

}  // namespace

MapStages FindMapStages(const KernelQuery& query, const TpAttr* attrs) {
  if (query.op == "pow" && query.operands.code == kDLInt) return {};
  if (query.op == "nn.gelu" && attrs[0].i != 0) {
    return Arithmetic(query, "nn.gelu approximate").stages();
  }
  return FindPipeline(query).stages();
}

Kernel FindElementwise(const KernelQuery& query) {
  if (query.op == "clip") return Clip(query);
  if (query.op == "nn.gelu") return Gelu(query);
  // A "direct" loop widens and narrows in registers. Only this eager kernel
  // uses it: a program keeps the casts separate, to fuse them with other ops.
  const Pipeline direct(query.loops, std::string("direct ").append(query.op),
                        query.operands, SizeOf(query.operands));
  const Pipeline pipeline = direct ? direct : FindPipeline(query);
  return pipeline ? Kernel(pipeline) : nullptr;
}

}  // namespace tp::cpu
