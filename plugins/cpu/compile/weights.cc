#include "plugins/cpu/compile/weights.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <optional>

#include "plugins/cpu/compile/steps.h"
#include "plugins/cpu/device/staging.h"
#include "plugins/cpu/gemm/panels.h"

namespace tp::cpu {
namespace {

// A constant matrix that a product reads.
class Constant {
 public:
  // Nothing unless the step gains by packing it.
  static std::optional<Constant> Of(const Plan& plan, const Group& step) {
    if (step.kind != Node::kProduct) return std::nullopt;
    const Node& node = plan.graph.nodes[step.nodes[0]];
    const Operand& b = node.inputs[1];
    const Buffer& buffer = plan.graph.buffers[b.buffer];
    if (buffer.home != Buffer::kArgument || b.shape.size() != 2) {
      return std::nullopt;
    }
    const TpTensor* tensor = plan.graph.program.values[buffer.index]->constant;
    // A product with a vector reads the matrix once, as fast where it lies.
    const bool by_vector = node.inputs[0].count() == b.shape[0] &&
                           ComputeDtype(b.dtype) == b.dtype;
    // A few long columns would fill little of a panel.
    const bool thin = b.shape[1] == 1 || (b.shape[1] < 8 && b.shape[0] >= 64);
    if (tensor == nullptr || by_vector || thin) return std::nullopt;
    return Constant(b, DataOf(*tensor) + b.offset * SizeOf(b.dtype));
  }

  WeightCache::Key key() const {
    return {reinterpret_cast<intptr_t>(data_),
            b_->dtype.code,
            b_->dtype.bits,
            b_->shape[0],
            b_->shape[1],
            b_->strides[0],
            b_->strides[1]};
  }

  int64_t PackedBytes(const Loops& loops) const {
    return RoundUp(GemmOf(loops).PackedBytes(b_->shape[0], b_->shape[1]),
                   Allocator::kAlignment);
  }

  void Pack(const Launch& launch, std::byte* out) const {
    ForEachBlock(launch, [&](int64_t offset, int64_t, const auto& pack) {
      pack(out + offset);
    });
  }

  // The memory may have been written to, or reused, since `panels` were made.
  bool Matches(const Launch& launch, const std::byte* panels) const {
    std::atomic<bool> same = true;
    ForEachBlock(launch, [&](int64_t offset, int64_t bytes, const auto& pack) {
      if (!same) return;
      const Scratch block(launch.allocator, bytes, 1);
      pack(block.data());
      if (std::memcmp(block.data(), panels + offset, bytes) != 0) same = false;
    });
    return same;
  }

 private:
  Constant(const Operand& b, std::byte* data) : b_(&b), data_(data) {}

  int64_t size() const { return SizeOf(ComputeDtype(b_->dtype)); }
  PanelGemm GemmOf(const Loops& loops) const {
    return {loops, *loops.gemm.Find("matmul", ComputeDtype(b_->dtype)),
            b_->shape[0], b_->shape[1]};
  }

  // Calls visit(offset, bytes, pack) for each block of the panels, where
  // pack(out) writes that block.
  template <typename Visit>
  void ForEachBlock(const Launch& launch, const Visit& visit) const {
    const BoundOperand bound(*b_, data_);
    const StagedInput staged(launch, bound.tensor);
    const Matrix b = Matrices(*staged, {})[0];
    const int64_t depth = b_->shape[0];
    const int64_t columns = b_->shape[1];
    const PanelGemm gemm = GemmOf(launch.loops);
    const int64_t wide = DivideUp(columns, gemm.block_columns());
    const auto body = [&](int64_t block, int64_t end) {
      for (; block < end; ++block) {
        const int64_t k = block / wide * gemm.block_depth();
        const int64_t column = block % wide * gemm.block_columns();
        const int64_t rows = std::min(gemm.block_depth(), depth - k);
        const int64_t used = std::min(gemm.block_columns(), columns - column);
        visit(gemm.Offset(k, column), gemm.PackedBytes(rows, used),
              [&](std::byte* out) {
                gemm.Pack(b.From(k, column, size()), rows, used, out);
              });
      }
    };
    launch.For(wide * DivideUp(depth, gemm.block_depth()), 1, body);
  }

  const Operand* b_;
  std::byte* data_;
};

}  // namespace

std::vector<Weights> WeightCache::Pack(const Launch& launch, const Plan& plan) {
  std::map<Key, Weights> packed;
  std::vector<Constant> missing;
  int64_t bytes = 0;
  for (const Group& step : plan.steps) {
    const auto constant = Constant::Of(plan, step);
    if (!constant || packed.contains(constant->key())) continue;
    Weights& weights = packed[constant->key()] = Find(constant->key());
    if (weights == nullptr || !constant->Matches(launch, weights.get())) {
      missing.push_back(*constant);
      bytes += constant->PackedBytes(launch.loops);
    }
  }
  if (!missing.empty()) {
    // One block for all, so that small matrices get huge pages too.
    const auto block = std::make_shared<Scratch>(launch.allocator, bytes, 1);
    std::byte* out = block->data();
    for (const Constant& constant : missing) {
      constant.Pack(launch, out);
      packed[constant.key()] = Weights(block, out);
      out += constant.PackedBytes(launch.loops);
    }
    Keep(packed);
  }
  std::vector<Weights> by_step;
  by_step.reserve(plan.steps.size());
  for (const Group& step : plan.steps) {
    const auto constant = Constant::Of(plan, step);
    by_step.push_back(constant ? packed[constant->key()] : nullptr);
  }
  return by_step;
}

Weights WeightCache::Find(const Key& key) {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return nullptr;
  const auto entry = entries_.find(key);
  return entry != entries_.end() ? entry->second.lock() : nullptr;
}

void WeightCache::Keep(const std::map<Key, Weights>& packed) {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return;
  std::erase_if(entries_, [](auto& entry) { return entry.second.expired(); });
  for (const auto& [key, weights] : packed) entries_[key] = weights;
}

}  // namespace tp::cpu
