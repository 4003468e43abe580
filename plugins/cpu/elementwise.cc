// Unary and binary ops, where, astype and arange.

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

#include "plugins/cpu/kernel.h"
#include "plugins/cpu/view.h"

namespace tp::cpu {
namespace {

constexpr size_t kMaxInputs = 3;

// Dense rows of this length are worth a call of the loop each, which saves
// gathering them into a tile.
constexpr int64_t kLongRow = 64;

// Each input is widened, the loop is applied and its result is narrowed, one
// tile at a time. The first and last steps may be null.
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

  explicit operator bool() const { return loop_ != nullptr; }

  void operator()(const Launch& launch, const TpCall& call) const {
    TpTensor& result = *call.results[0];
    const int64_t count = tp_num_elements(&result);
    if (count == 0) return;
    Block* donated = nullptr;
    std::array<const void*, kMaxInputs> in{};
    bool plain = count < 2 * kGrain && widen_ == nullptr && narrow_ == nullptr;
    for (size_t i = 0; i < call.num_inputs; ++i) {
      const TpTensor& input = *call.inputs[i];
      if (donated == nullptr) donated = DonatedBlock(call, i);
      in[i] = DataOf(input);
      plain = plain && tp_num_elements(&input) == count && IsDense(input) &&
              IsAligned(in[i], SizeOf(input.dtype));
    }
    std::byte* out = donated ? donated->data : launch.Allocate(result);
    if (plain) {
      loop_(out, in.data(), count);
    } else {
      launch.For(count, kGrain, [&](int64_t begin, int64_t end) {
        RunRange(call, begin, end, out);
      });
    }
    if (donated != nullptr) result.payload = donated;
  }

  // Runs the last two steps on at most tile_length() elements.
  void RunTile(std::byte* out, const void* const* in, int64_t count) const {
    if (narrow_ == nullptr) return loop_(out, in, count);
    Tile tile;
    const void* wide = tile.data();
    loop_(tile.data(), in, count);
    narrow_(out, &wide, count);
  }

  int64_t tile_length() const { return tile_length_; }
  MapStages stages() const { return {widen_, loop_, narrow_, wide_}; }

 private:
  void RunRange(const TpCall& call, int64_t begin, int64_t end,
                std::byte* out) const {
    const TpTensor& result = *call.results[0];
    const auto view_of = [&](size_t i) {
      return i < call.num_inputs ? View(*call.inputs[i], ShapeOf(result))
                                 : View(nullptr, 1);
    };
    const std::array<View, kMaxInputs> views = {view_of(0), view_of(1),
                                                view_of(2)};
    std::array<Tile, kMaxInputs> tiles;
    std::array<const void*, kMaxInputs> in{};
    // No tile crosses a multiple of this. Rows of all inputs end there.
    int64_t row = views[0].count();
    for (size_t i = 0; i < call.num_inputs; ++i) {
      const View& view = views[i];
      if (view.is_constant()) {
        in[i] = view.Read(0, std::min(tile_length_, end - begin),
                          tiles[i].data(), widen_);
      } else if (view.has_dense_rows() && view.last().length >= kLongRow) {
        row = std::min(row, view.last().length);
      }
    }
    for (int64_t left = row - begin % row; begin < end;) {
      const int64_t count = std::min({tile_length_, left, end - begin});
      for (size_t i = 0; i < call.num_inputs; ++i) {
        if (views[i].is_constant()) continue;
        in[i] = views[i].Read(begin, count, tiles[i].data(), widen_);
      }
      RunTile(out + begin * SizeOf(result.dtype), in.data(), count);
      begin += count;
      left = left == count ? row : left - count;
    }
  }

  MapLoop widen_;
  MapLoop loop_;
  MapLoop narrow_;
  DLDataType wide_;
  int64_t tile_length_;
};

Pipeline Arithmetic(const KernelQuery& query, std::string_view name) {
  const Loops& loops = query.loops;
  if (const MapLoop loop = loops.map.Find(name, query.operands)) {
    return {nullptr, loop, nullptr, SizeOf(query.operands)};
  }
  const DLDataType compute = ComputeDtype(query.operands);
  return {loops.Widen(query.operands), loops.map.Find(name, compute),
          loops.Narrow(query.result), SizeOf(compute)};
}

// A pair of dtypes with no loop of its own goes through float32 or float64, in
// such a way that it is rounded once.
Pipeline Conversion(const Loops& loops, DLDataType from, DLDataType to) {
  int64_t widest = std::max(SizeOf(from), SizeOf(to));
  if (const MapLoop direct = loops.Cast(from, to)) {
    return {nullptr, direct, nullptr, widest};
  }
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

// Computes start + i * step in T, which wraps if it is an integer.
template <typename T>
void Count(const Launch& launch, const Pipeline& convert, T start, T step,
           TpTensor& result) {
  std::byte* out = launch.Allocate(result);
  launch.For(result.shape[0], kGrain, [&](int64_t begin, int64_t end) {
    std::array<T, kTileBytes / sizeof(T)> values;
    const void* in = values.data();
    for (; begin < end; begin += convert.tile_length()) {
      const int64_t count = std::min(convert.tile_length(), end - begin);
      for (int64_t i = 0; i < count; ++i) {
        values[i] = start + static_cast<T>(begin + i) * step;
      }
      convert.RunTile(out + begin * SizeOf(result.dtype), &in, count);
    }
  });
}

Kernel Arange(const KernelQuery& query) {
  const Loops& loops = query.loops;
  const Pipeline whole = Conversion(loops, kDtypeOf<int64_t>, query.result);
  const Pipeline real = Conversion(loops, kDtypeOf<double>, query.result);
  if (!whole || !real) return nullptr;
  return [=](const Launch& launch, const TpCall& call) {
    const TpAttr& start = call.attrs[0];
    const TpAttr& step = call.attrs[2];
    if (start.kind == TP_INT) {
      Count<uint64_t>(launch, whole, start.i, step.i, *call.results[0]);
    } else {
      Count<double>(launch, real, start.f, step.f, *call.results[0]);
    }
  };
}

Kernel Gelu(const KernelQuery& query) {
  const Pipeline exact = Arithmetic(query, "nn.gelu");
  const Pipeline approximate = Arithmetic(query, "nn.gelu approximate");
  if (!exact) return nullptr;
  return [=](const Launch& launch, const TpCall& call) {
    (call.attrs[0].i != 0 ? approximate : exact)(launch, call);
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
  if (query.op == "arange") return Arange(query);
  if (query.op == "nn.gelu") return Gelu(query);
  const Pipeline pipeline = FindPipeline(query);
  return pipeline ? Kernel(pipeline) : nullptr;
}

}  // namespace tp::cpu
