#include "plugins/cpu/compile/weights.h"

#include <algorithm>
#include <array>
#include <exception>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <utility>

#include "plugins/cpu/compile/steps.h"
#include "plugins/cpu/device/staging.h"
#include "plugins/cpu/gemm/panels.h"
#include "plugins/cpu/kernels/conv.h"
#include "plugins/cpu/kernels/copy.h"
#include "plugins/cpu/simd/unpacking_loops.h"

namespace tp::cpu {
namespace {

// Looking up a smaller matrix at each run would cost more than it saves.
constexpr int64_t kMinCachedElements = 4096;
// Packing doubles the memory of a model. So a model of more than
// kLargeModelBytes is packed only after kLargeModelRuns runs, and only for
// products of at most kLargeModelRows rows. With more rows, packing would save
// less than a tenth of the time.
constexpr int64_t kLargeModelBytes = int64_t{128} << 20;
constexpr int64_t kLargeModelRuns = 8;
constexpr int64_t kLargeModelRows = 200;

int64_t GroupsOf(const Node& convolution) {
  return ConvAttrs(convolution.source->attrs).groups;
}

// The step's right operand, if the step may gain by having it packed.
std::optional<Operand> PackableOf(const Loops& loops, const Plan& plan,
                                  const Group& step,
                                  const std::vector<bool>& replaced) {
  if (step.kind != Node::kProduct) return std::nullopt;
  const Node& node = plan.graph.nodes[step.nodes[0]];
  const Operand& b = node.inputs[1];
  if (node.product.packing == Product::kUnpacked ||
      plan.graph.buffers[b.buffer].home != Buffer::kArgument ||
      replaced[b.buffer] ||
      (b.count() < kMinCachedElements &&
       plan.graph.program.values[b.buffer]->constant == nullptr)) {
    return std::nullopt;
  }
  if (node.is_convolution()) {
    if (IsPointwise(b.shape, ConvAttrs(node.source->attrs),
                    node.outputs[0].shape))
      return std::nullopt;
    Operand filters = b;
    filters.shape[0] /= GroupsOf(node);
    filters.shape.insert(filters.shape.begin(), GroupsOf(node));
    filters.strides.insert(filters.strides.begin(),
                           filters.shape[1] * b.strides[0]);
    return filters;
  }
  if (b.shape.size() != 2) return std::nullopt;
  if (node.product.packing == Product::kTransposed) {
    const int64_t most = loops.words.Find("matmul", b.dtype) != nullptr
                             ? kMaxRowsWithoutWords
                             : kMaxIntegerDotRows;
    const bool few = node.inputs[0].count() <= most * b.shape[0];
    const bool gains =
        few && b.strides[0] != 1 && b.shape[0] >= IntegerLoops::kMinDotDepth;
    return gains ? std::optional(b) : std::nullopt;
  }
  // A product with a vector reads the matrix once, as fast where it lies.
  const bool by_vector = node.inputs[0].count() == b.shape[0];
  // A few long columns would fill little of a panel.
  const bool thin = b.shape[1] == 1 || (b.shape[1] < 8 && b.shape[0] >= 64);
  return by_vector || thin ? std::nullopt : std::optional(b);
}

// Packs the right operand of a product. That operand is a part of `tensor`, an
// argument of the program.
class Packer {
 public:
  Packer(const Launch& launch, const Node& product, const TpTensor& tensor)
      : launch_(launch),
        product_(product),
        b_(product.inputs[1]),
        bound_(b_, DataOf(tensor) + b_.offset * SizeOf(b_.dtype)) {}

  int64_t bytes() const {
    if (product_.product.packing == Product::kTransposed) {
      return RoundUp(b_.count() * SizeOf(b_.dtype), Allocator::kAlignment);
    }
    return RoundUp(product_.is_convolution()
                       ? PackedFilterBytes(launch_.loops, bound_.tensor,
                                           GroupsOf(product_))
                       : MatrixGemm().PackedBytes(b_.shape[0], b_.shape[1]),
                   Allocator::kAlignment);
  }

  void Pack(std::byte* out) const {
    if (product_.is_convolution()) {
      return PackFilters(launch_, bound_.tensor, GroupsOf(product_), out);
    }
    if (product_.product.packing == Product::kTransposed) {
      const Operand transposed = b_.Permuted(std::array<int64_t, 2>{1, 0});
      return Copy(launch_, transposed.At(bound_.block.data), out);
    }
    const PanelGemm gemm = MatrixGemm();
    const StagedInput staged(launch_, bound_.tensor);
    const Matrix b = Matrices(*staged, {})[0];
    const int64_t size = SizeOf(ComputeDtype(b_.dtype));
    const int64_t depth = b_.shape[0];
    const int64_t columns = b_.shape[1];
    const int64_t wide = DivideUp(columns, gemm.block_columns());
    const auto body = [&](int64_t block, int64_t end) {
      for (; block < end; ++block) {
        const int64_t k = block / wide * gemm.block_depth();
        const int64_t column = block % wide * gemm.block_columns();
        gemm.Pack(b.From(k, column, size),
                  std::min(gemm.block_depth(), depth - k),
                  std::min(gemm.block_columns(), columns - column),
                  out + gemm.Offset(k, column));
      }
    };
    launch_.For(wide * DivideUp(depth, gemm.block_depth()), 1, body);
  }

 private:
  PanelGemm MatrixGemm() const {
    return {launch_.loops,
            *launch_.loops.gemm.Find("matmul", ComputeDtype(b_.dtype)),
            b_.shape[0], b_.shape[1]};
  }

  const Launch& launch_;
  const Node& product_;
  const Operand& b_;
  BoundOperand bound_;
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
    const std::optional<Operand> b =
        PackableOf(launch.loops, plan, step, replaced);
    if (!b) continue;
    const auto [entry, is_new] = indices.emplace(
        std::pair(b->buffer, KeyOf(*b, 0)), static_cast<int32_t>(size()));
    if (is_new) matrices_.push_back({&plan.graph.nodes[step.nodes[0]], *b});
    index = entry->second;
  }
  DelayLargeModel();
  PackConstants(launch, program);
}

void Weights::DelayLargeModel() {
  const auto is_float_matrix = [](const Entry& matrix) {
    return !matrix.product->is_convolution() &&
           matrix.product->product.packing == Product::kPanels;
  };
  int64_t bytes = 0;
  for (const Entry& matrix : matrices_) {
    if (!is_float_matrix(matrix)) continue;
    bytes += std::min(matrix.operand.count(), kLargeModelBytes) *
             SizeOf(matrix.operand.dtype);
  }
  if (bytes <= kLargeModelBytes) return;
  for (Entry& matrix : matrices_) {
    if (!is_float_matrix(matrix)) continue;
    const int64_t rows =
        matrix.product->inputs[0].count() / matrix.operand.shape[0];
    matrix.delay = rows <= kLargeModelRows
                       ? kLargeModelRuns
                       : std::numeric_limits<int64_t>::max();
  }
}

void Weights::PackConstants(const Launch& launch, const TpProgram& program) {
  std::vector<std::pair<Entry*, const TpTensor*>> missing;
  int64_t bytes = 0;
  for (Entry& matrix : matrices_) {
    const TpTensor* tensor = program.values[matrix.operand.buffer]->constant;
    if (tensor == nullptr || matrix.delay > 0) continue;
    matrix.constant = WeightCache(*tensor).Find(matrix.operand);
    if (matrix.constant != nullptr) continue;
    missing.emplace_back(&matrix, tensor);
    bytes += Packer(launch, *matrix.product, *tensor).bytes();
  }
  if (missing.empty()) return;
  // One block for all, so that small matrices get huge pages too.
  const auto block = std::make_shared<Scratch>(launch.allocator, bytes, 1);
  std::byte* out = block->data();
  for (const auto& [matrix, tensor] : missing) {
    const Packer packer(launch, *matrix->product, *tensor);
    packer.Pack(out);
    matrix->constant = Packed(block, out);
    WeightCache(*tensor).Share(matrix->operand, matrix->constant);
    out += packer.bytes();
  }
}

std::vector<Packed> Weights::Find(const Launch& launch, const TpCall& call,
                                  std::byte** panels) const {
  std::vector<Packed> held;
  const int64_t runs = runs_.fetch_add(1, std::memory_order_relaxed);
  for (const Entry& matrix : matrices_) {
    std::byte*& found = *panels++ = matrix.constant.get();
    if (found != nullptr || runs < matrix.delay) continue;
    const Operand& b = matrix.operand;
    const TpTensor& tensor = *call.inputs[b.buffer];
    const auto pack = [&] {
      const Packer packer(launch, *matrix.product, tensor);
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
