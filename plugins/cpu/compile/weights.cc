#include "plugins/cpu/compile/weights.h"

#include <algorithm>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <utility>

#include "plugins/cpu/compile/steps.h"
#include "plugins/cpu/device/staging.h"
#include "plugins/cpu/gemm/panels.h"

namespace tp::cpu {
namespace {

// Looking up a smaller matrix at each run would cost more than it saves.
constexpr int64_t kMinCachedElements = 4096;

// The step's right operand, if the step may gain by having it packed.
const Operand* PackableOf(const Plan& plan, const Group& step,
                          const std::vector<bool>& replaced) {
  if (step.kind != Node::kProduct) return nullptr;
  const Node& node = plan.graph.nodes[step.nodes[0]];
  const Operand& b = node.inputs[1];
  if (plan.graph.buffers[b.buffer].home != Buffer::kArgument ||
      b.shape.size() != 2 || replaced[b.buffer]) {
    return nullptr;
  }
  // A product with a vector reads the matrix once, as fast where it lies.
  const bool by_vector =
      node.inputs[0].count() == b.shape[0] && ComputeDtype(b.dtype) == b.dtype;
  // A few long columns would fill little of a panel.
  const bool thin = b.shape[1] == 1 || (b.shape[1] < 8 && b.shape[0] >= 64);
  const bool small = b.count() < kMinCachedElements &&
                     plan.graph.program.values[b.buffer]->constant == nullptr;
  return by_vector || thin || small ? nullptr : &b;
}

// A matrix, where it lies in the tensor that was given as its argument.
class Packer {
 public:
  Packer(const Launch& launch, const Operand& b, const TpTensor& tensor)
      : launch_(launch),
        b_(b),
        data_(DataOf(tensor) + b.offset * SizeOf(b.dtype)),
        gemm_(launch.loops,
              *launch.loops.gemm.Find("matmul", ComputeDtype(b.dtype)),
              b.shape[0], b.shape[1]) {}

  int64_t bytes() const {
    return RoundUp(gemm_.PackedBytes(b_.shape[0], b_.shape[1]),
                   Allocator::kAlignment);
  }

  void Pack(std::byte* out) const {
    const BoundOperand bound(b_, data_);
    const StagedInput staged(launch_, bound.tensor);
    const Matrix b = Matrices(*staged, {})[0];
    const int64_t size = SizeOf(ComputeDtype(b_.dtype));
    const int64_t depth = b_.shape[0];
    const int64_t columns = b_.shape[1];
    const int64_t wide = DivideUp(columns, gemm_.block_columns());
    const auto body = [&](int64_t block, int64_t end) {
      for (; block < end; ++block) {
        const int64_t k = block / wide * gemm_.block_depth();
        const int64_t column = block % wide * gemm_.block_columns();
        gemm_.Pack(b.From(k, column, size),
                   std::min(gemm_.block_depth(), depth - k),
                   std::min(gemm_.block_columns(), columns - column),
                   out + gemm_.Offset(k, column));
      }
    };
    launch_.For(wide * DivideUp(depth, gemm_.block_depth()), 1, body);
  }

 private:
  const Launch& launch_;
  const Operand& b_;
  std::byte* data_;
  PanelGemm gemm_;
};

}  // namespace

Weights::Weights(const Launch& launch, const Plan& plan) {
  const TpProgram& program = plan.graph.program;
  std::vector<bool> replaced(program.num_args);
  for (size_t i = 0; i < program.num_results; ++i) {
    if (program.replaces[i] != TP_NO_VALUE)
      replaced[program.replaces[i]] = true;
  }
  std::map<std::pair<int32_t, MatrixKey>, int32_t> indices;
  for (const Group& step : plan.steps) {
    int32_t& index = by_step_.emplace_back(kNone);
    const Operand* b = PackableOf(plan, step, replaced);
    if (b == nullptr) continue;
    const auto [entry, is_new] = indices.emplace(
        std::pair(b->buffer, KeyOf(*b, 0)), static_cast<int32_t>(size()));
    if (is_new) matrices_.push_back({b});
    index = entry->second;
  }
  PackConstants(launch, program);
}

void Weights::PackConstants(const Launch& launch, const TpProgram& program) {
  std::vector<std::pair<Entry*, const TpTensor*>> missing;
  int64_t bytes = 0;
  for (Entry& matrix : matrices_) {
    const TpTensor* tensor = program.values[matrix.operand->buffer]->constant;
    if (tensor == nullptr) continue;
    matrix.constant = WeightCache(*tensor).Find(*matrix.operand);
    if (matrix.constant != nullptr) continue;
    missing.emplace_back(&matrix, tensor);
    bytes += Packer(launch, *matrix.operand, *tensor).bytes();
  }
  if (missing.empty()) return;
  // One block for all, so that small matrices get huge pages too.
  const auto block = std::make_shared<Scratch>(launch.allocator, bytes, 1);
  std::byte* out = block->data();
  for (const auto& [matrix, tensor] : missing) {
    const Packer packer(launch, *matrix->operand, *tensor);
    packer.Pack(out);
    matrix->constant = Packed(block, out);
    WeightCache(*tensor).Share(*matrix->operand, matrix->constant);
    out += packer.bytes();
  }
}

std::vector<Packed> Weights::Find(const Launch& launch, const TpCall& call,
                                  std::byte** panels) const {
  std::vector<Packed> held;
  for (const Entry& matrix : matrices_) {
    std::byte*& found = *panels++ = matrix.constant.get();
    if (found != nullptr) continue;
    const Operand& b = *matrix.operand;
    const TpTensor& tensor = *call.inputs[b.buffer];
    const auto pack = [&] {
      const Packer packer(launch, b, tensor);
      const auto block =
          std::make_shared<Scratch>(launch.allocator, packer.bytes(), 1);
      packer.Pack(block->data());
      return Packed(block, block->data());
    };
    try {
      if (Packed packed = WeightCache(tensor).See(b, this, std::cref(pack))) {
        found = held.emplace_back(std::move(packed)).get();
      }
    } catch (const std::exception&) {
      found = nullptr;  // With no memory for it, the matrix is read as it lies.
    }
  }
  return held;
}

}  // namespace tp::cpu
