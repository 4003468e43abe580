// The maps and folds of a group, applied to one tile after another. They are
// the loops of the eager kernels, and a tile passes between them in the
// first-level cache.

#ifndef TENSORPLUG_PLUGINS_CPU_COMPILE_LOOP_H_
#define TENSORPLUG_PLUGINS_CPU_COMPILE_LOOP_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "plugins/cpu/compile/plan.h"
#include "plugins/cpu/kernels/kernel.h"

namespace tp::cpu {

// A fused loop. The constructor turns a group into a list of instructions, each
// of which gives one tile of one value: by loading it, or by calling an inner
// loop on earlier tiles. Run divides the rows among threads, and each goes
// through the list once for each tile. A value goes to memory only if a later
// step needs it.
class Loop {
 public:
  Loop(const Loops& loops, const Plan& plan, const Group& group);

  // Allocates only if the group has folds.
  void Run(const Launch& launch, Frame frame) const;

  // For a product's epilogue, which has no folds: computes `runs` runs of
  // `count` elements, `stride` apart and starting at `first`, on this thread.
  void RunBlock(Frame frame, int64_t first, int64_t runs, int64_t count,
                int64_t stride) const;

  bool empty() const { return code_.empty(); }
  // In elements of the largest values.
  int64_t tile_length() const { return tile_rows_ * length_; }

 private:
  class Builder;
  class Runner;

  // Gives one tile of one value.
  struct Instruction {
    // kSpread repeats each element of its input along a row.
    enum Kind : uint8_t { kLoad, kMap, kFold, kSpread };

    Kind kind;
    bool dense = false;  // Of a load.
    uint8_t num_inputs = 0;
    std::array<uint8_t, kMaxMapInputs> inputs{};  // Earlier instructions.
    int32_t slot = kNone;  // Room for the tile, unless it goes to `place`.
    int64_t size;          // Of an element.
    int64_t per_row;       // Its elements in a row of the loop.
    Place place;
    // A map's loop. For a spread or a load, the loop that fills a run with one
    // element, or null.
    MapLoop map = nullptr;
    FoldLoop fold = nullptr;
    const Operand* source = nullptr;  // Of a load.
    // For a load whose elements repeat after this many, so that its tile can be
    // reused.
    int64_t period = 0;
  };

  // A large buffer. Each computing instruction prefetches a few lines of its
  // next tile.
  struct Stream {
    Place place;
    int64_t row_bytes;
    int64_t lines;
  };

  std::vector<Instruction> code_;
  std::vector<Stream> streams_;
  int64_t rows_;
  int64_t length_;
  int64_t tile_rows_ = 0;
  int64_t grain_ = 0;
  int64_t slots_ = 0;
  int64_t slot_bytes_ = 0;
};

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_COMPILE_LOOP_H_
