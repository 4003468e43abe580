#include "plugins/cpu/compile/loop.h"

#include <algorithm>
#include <numeric>
#include <span>
#include <utility>

#include "plugins/cpu/device/allocator.h"
#include "plugins/cpu/device/view.h"

namespace tp::cpu {
namespace {

// The most memory for all the tiles of a loop, unless one row is larger.
constexpr int64_t kRoomBytes = int64_t{24} << 10;
// The size of one tile. Longer ones would save few calls, and would leave
// memory idle for longer.
constexpr int64_t kMaxSlotBytes = 2048;
// A buffer of this size is unlikely to be in the nearer caches.
constexpr int64_t kStreamBytes = int64_t{2} << 20;
constexpr int64_t kAlignment = Allocator::kAlignment;
constexpr size_t kMaxInstructions = kMaxFusedNodes * (1 + kMaxMapInputs);
static_assert(kMaxInstructions <= 256 &&
              kMaxInstructions * kAlignment <= kRoomBytes);

// The number of elements after which a broadcast operand repeats, if that is
// small.
int64_t PeriodOf(const Operand& x) {
  View view = x.At(nullptr);
  while (view.rank() > 1) view.PopAxis();
  const int64_t period = x.count() / view.count();
  return view.last().stride == 0 && period <= kMaxSlotBytes ? period : 0;
}

}  // namespace

class Loop::Builder {
 public:
  Builder(const Loops& loops, const Plan& plan, Loop& loop)
      : loops_(loops), plan_(plan), loop_(loop), code_(loop.code_) {}

  void Add(const Node& node) {
    Instruction instruction =
        Start(node.kind == Node::kMap ? Instruction::kMap : Instruction::kFold,
              node.outputs[0]);
    for (const Operand& x : node.inputs) {
      instruction.inputs[instruction.num_inputs++] = Read(x);
    }
    instruction.place = plan_.PlaceOf(node.outputs[0]);
    instruction.map = node.map;
    instruction.fold = node.fold;
    Emit(instruction, node.outputs[0]);
  }

  // A slot is reused once its tile is dead.
  void AssignSlots() {
    std::array<size_t, kMaxInstructions> last_use{};
    for (size_t i = 0; i < code_.size(); ++i) {
      for (const uint8_t input : InputsOf(code_[i])) last_use[input] = i;
    }
    std::vector<int32_t> free;
    for (size_t i = 0; i < code_.size(); ++i) {
      Instruction& instruction = code_[i];
      const auto release = [&](bool only_if_alike) {
        for (const uint8_t index : InputsOf(instruction)) {
          const Instruction& input = code_[index];
          if (last_use[index] != i || input.slot == kNone || input.period > 0 ||
              (only_if_alike && input.size != instruction.size)) {
            continue;
          }
          last_use[index] = 0;
          free.push_back(input.slot);
        }
      };
      if (instruction.kind == Instruction::kMap) release(true);
      if (instruction.kind == Instruction::kLoad ||
          instruction.place.base == kNone) {
        if (free.empty() || instruction.period > 0) {
          free.push_back(static_cast<int32_t>(loop_.slots_++));
        }
        instruction.slot = free.back();
        free.pop_back();
      }
      release(false);
    }
  }

  void ChooseTile() {
    int64_t row_bytes = 1;
    int64_t unit = 1;  // Tiles of a multiple of this all start a period.
    for (const Instruction& instruction : code_) {
      row_bytes = std::max(row_bytes, instruction.size * instruction.per_row);
    }
    const int64_t share = kRoomBytes / loop_.slots_ / kAlignment * kAlignment;
    const int64_t most = std::min(share, kMaxSlotBytes) / row_bytes;
    const auto prefer = [&](int64_t multiple) {
      if (std::lcm(unit, multiple) <= most) unit = std::lcm(unit, multiple);
    };
    for (const Instruction& load : code_) {
      if (load.period > 0) {
        prefer(load.period / std::gcd(load.period, load.per_row));
      }
    }
    prefer(16);  // Whole vectors.
    loop_.tile_rows_ = std::max<int64_t>(most / unit * unit, 1);
    loop_.slot_bytes_ = RoundUp(loop_.tile_rows_ * row_bytes, kAlignment);
    const int64_t cost = DivideUp(std::ssize(code_), 6) * loop_.tile_length();
    loop_.grain_ = GrainFor(cost) * loop_.tile_rows_;
  }

  // Lists the large buffers that the loop prefetches. The processor prefetches
  // a buffer only while it is being read, which would leave memory idle during
  // the loop's other instructions.
  void FindStreams() {
    const int64_t turns = std::ranges::count_if(
        code_,
        [](const Instruction& x) { return x.kind != Instruction::kLoad; });
    for (const Instruction& x : code_) {
      const int64_t row_bytes = x.size * x.per_row;
      if (turns > 1 && (x.dense || x.slot == kNone) &&
          row_bytes * loop_.rows_ >= kStreamBytes) {
        const int64_t lines =
            DivideUp(std::min(row_bytes * loop_.tile_rows_, kRoomBytes / 4),
                     turns * kAlignment);
        loop_.streams_.push_back({x.place, row_bytes, lines});
      }
    }
  }

 private:
  static std::span<const uint8_t> InputsOf(const Instruction& instruction) {
    return std::span(instruction.inputs).first(instruction.num_inputs);
  }

  Instruction Start(Instruction::Kind kind, const Operand& value) const {
    return {.kind = kind,
            .size = SizeOf(value.dtype),
            .per_row = value.count() / loop_.rows_};
  }

  uint8_t Emit(const Instruction& instruction, const Operand& value) {
    code_.push_back(instruction);
    values_.push_back(&value);
    return static_cast<uint8_t>(code_.size() - 1);
  }

  MapLoop SpreadLoop(const Operand& x) const {
    return loops_.map.Find("spread", {kDLUInt, x.dtype.bits, 1});
  }

  // The instruction that gives `x`.
  uint8_t Read(const Operand& x) {
    int32_t maker = kNone;
    for (size_t i = 0; i < code_.size(); ++i) {
      if (values_[i]->buffer != x.buffer) continue;
      const auto index = static_cast<uint8_t>(i);
      if (code_[i].kind == Instruction::kLoad) {
        if (*values_[i] == x) return index;
      } else if (values_[i]->count() == x.count()) {
        return index;
      } else {
        maker = index;
      }
    }
    if (maker != kNone) {
      Instruction spread = Start(Instruction::kSpread, x);
      spread.inputs[spread.num_inputs++] = static_cast<uint8_t>(maker);
      spread.map = SpreadLoop(x);
      return Emit(spread, x);
    }
    Instruction load = Start(Instruction::kLoad, x);
    load.dense = x.At(nullptr).is_dense();
    load.place = plan_.PlaceOf(x);
    load.source = &x;
    load.period = PeriodOf(x);
    if (load.period == 1) load.map = SpreadLoop(x);
    return Emit(load, x);
  }

  const Loops& loops_;
  const Plan& plan_;
  Loop& loop_;
  std::vector<Instruction>& code_;
  std::vector<const Operand*> values_;  // What each instruction gives.
};

// The state of a loop on one thread.
class Loop::Runner {
 public:
  // `room` holds the tiles if they need more than kRoomBytes.
  Runner(const Loop& loop, Frame frame, std::byte* room = nullptr)
      : loop_(loop),
        frame_(frame),
        room_(room != nullptr ? room : own_room_.data()) {
    for (size_t i = 0; i < loop.code_.size(); ++i) kept_[i].count = 0;
  }

  void Run(int64_t row, int64_t end) {
    for (; row < end; row += loop_.tile_rows_) {
      RunTile(row, std::min(loop_.tile_rows_, end - row));
    }
  }

 private:
  // The elements that the tile of a recurring load holds.
  struct Kept {
    int64_t phase;
    int64_t count;
  };

  void RunTile(int64_t row, int64_t rows) {
    size_t i = 0;
    int64_t turn = 0;
    for (const Instruction& instruction : loop_.code_) {
      const int64_t begin = row * instruction.per_row;
      const int64_t count = rows * instruction.per_row;
      std::byte* out =
          instruction.slot != kNone
              ? room_ + instruction.slot * loop_.slot_bytes_
              : instruction.place.In(frame_) + begin * instruction.size;
      if (instruction.kind == Instruction::kLoad) {
        Load(i, begin, count, out);
      } else {
        Prefetch(row + rows, turn++);
        Compute(instruction, rows, count, out);
        tiles_[i] = out;
      }
      ++i;
    }
  }

  // Left on its own, GCC finds that this has no effect and drops the call.
  [[gnu::always_inline]] void Prefetch(int64_t row, int64_t turn) const {
    for (const auto& [place, row_bytes, lines] : loop_.streams_) {
      const std::byte* tile = place.In(frame_) + row * row_bytes;
      for (int64_t line = turn * lines; line < (turn + 1) * lines; ++line) {
        __builtin_prefetch(tile + line * kAlignment, 0, 2);
      }
    }
  }

  void Load(size_t i, int64_t begin, int64_t count, std::byte* room) {
    const Instruction& load = loop_.code_[i];
    std::byte* data = load.place.In(frame_);
    if (load.dense && IsAligned(data, load.size)) {
      tiles_[i] = data + begin * load.size;
      return;
    }
    if (load.period > 0) {
      begin = load.period > 1 ? begin % load.period : 0;
      if (count <= kept_[i].count && begin == kept_[i].phase) return;
      kept_[i] = {begin, count};
    }
    if (load.map != nullptr) {
      Spread(load, room, data, count);
      tiles_[i] = room;
    } else {
      tiles_[i] = load.source->At(data).Read(begin, count, room);
    }
  }

  static void Spread(const Instruction& instruction, std::byte* out,
                     const void* element, int64_t count) {
    if (instruction.map != nullptr)
      return instruction.map(out, &element, count);
    CopyRun(out, instruction.size, static_cast<const std::byte*>(element), 0,
            count, instruction.size);
  }

  void Compute(const Instruction& instruction, int64_t rows, int64_t count,
               std::byte* out) const {
    const auto [first, second, third] = instruction.inputs;
    const int64_t size = instruction.size;
    const int64_t length = loop_.length_;
    const std::byte* in = tiles_[first];
    if (instruction.kind == Instruction::kMap) {
      const std::array<const void*, kMaxMapInputs> inputs = {in, tiles_[second],
                                                             tiles_[third]};
      instruction.map(out, inputs.data(), count);
    } else if (instruction.kind == Instruction::kFold) {
      for (int64_t i = 0; i < rows; ++i) {
        instruction.fold(out + i * size, in + i * length * size, length);
      }
    } else {
      for (int64_t i = 0; i < rows; ++i) {
        Spread(instruction, out + i * length * size, in + i * size, length);
      }
    }
  }

  alignas(kAlignment) std::array<std::byte, kRoomBytes> own_room_;
  const Loop& loop_;
  Frame frame_;
  std::byte* room_;
  std::array<const std::byte*, kMaxInstructions> tiles_;
  std::array<Kept, kMaxInstructions> kept_;
};

Loop::Loop(const Loops& loops, const Plan& plan, const Group& group)
    : rows_(group.rows), length_(group.length) {
  Builder builder(loops, plan, *this);
  for (const int32_t index : group.nodes) {
    const Node& node = plan.graph.nodes[index];
    if (node.kind != Node::kProduct) builder.Add(node);
  }
  if (empty()) return;
  builder.AssignSlots();
  builder.ChooseTile();
  // An epilogue does not go through memory in order.
  if (group.kind != Node::kProduct) builder.FindStreams();
}

void Loop::Run(const Launch& launch, Frame frame) const {
  const int64_t bytes = slots_ * slot_bytes_;
  launch.For(rows_, grain_, [&](int64_t begin, int64_t end) {
    const Scratch room(launch.allocator, bytes > kRoomBytes ? bytes : 0, 1);
    Runner(*this, frame, room.data()).Run(begin, end);
  });
}

void Loop::RunBlock(Frame frame, int64_t first, int64_t runs, int64_t count,
                    int64_t stride) const {
  if (count == stride) count *= std::exchange(runs, 1);
  Runner runner(*this, frame);
  for (; runs > 0; --runs, first += stride) runner.Run(first, first + count);
}

}  // namespace tp::cpu
