#include "plugins/cpu/compile/steps.h"

#include <array>
#include <cstdint>
#include <new>
#include <optional>
#include <span>
#include <utility>

#include "plugins/cpu/compile/loop.h"
#include "plugins/cpu/compile/writes.h"
#include "plugins/cpu/kernels/conv.h"
#include "plugins/cpu/kernels/copy.h"
#include "plugins/cpu/kernels/matmul.h"

namespace tp::cpu {
namespace {

Step CopyStep(const Plan& plan, const Node& node) {
  return [&](const Launch& launch, Frame frame) {
    const auto view = [&](const Operand& x) {
      return x.At(plan.PlaceOf(x).In(frame));
    };
    const View from = view(node.inputs[0]);
    const View to = view(node.outputs[0]);
    // The plan may have put the output over the input.
    if (to.count() > 0 && from.data() != to.data()) Copy(launch, from, to);
  };
}

// The rows of `x`, which are moved to `copy` if they are misaligned.
Addend Aligned(const Launch& launch, const Operand& x, std::byte* data,
               std::optional<Scratch>& copy) {
  if (IsAligned(data, SizeOf(x.dtype))) return {data, x.strides[0]};
  copy.emplace(launch.allocator, x.count(), SizeOf(x.dtype));
  Copy(launch, x.At(data), copy->data());
  return {copy->data(), x.shape[1]};
}

Step ProductStep(const Loops& loops, const Plan& plan, const Group& group,
                 int32_t panels) {
  const Node& node = plan.graph.nodes[group.nodes[0]];
  return [&, panels, epilogue = Loop(loops, plan, group)](const Launch& launch,
                                                          Frame frame) {
    const auto address = [&](const Operand& x) {
      return plan.PlaceOf(x).In(frame);
    };
    const Product& product = node.product;
    std::array<std::optional<BoundOperand>, kMaxFactors> bound;
    std::array<const TpTensor*, kMaxFactors> factors{};
    for (size_t i = 0; i < product.factors; ++i) {
      factors[i] =
          &bound[i].emplace(node.inputs[i], address(node.inputs[i])).tensor;
    }
    const Operand& c = node.outputs[0];
    std::byte* out = address(c);
    const auto maps = [&](const Target& block) {
      epilogue.RunBlock(frame, (block.data - out) / SizeOf(c.dtype), block.rows,
                        block.columns, block.stride);
    };
    Epilogue finish = {.gemm = product.loops, .result = out};
    if (!epilogue.empty()) finish.rest = std::cref(maps);
    std::array<std::optional<Scratch>, kMaxAddends> copies;
    for (const Operand& x : std::span(node.inputs).subspan(product.factors)) {
      const int i = finish.addends.count++;
      finish.addends.each[i] = Aligned(launch, x, address(x), copies[i]);
    }
    product.multiply(
        launch, {factors.data(), c.shape, out,
                 panels != kNone ? frame[panels] : nullptr, std::move(finish)});
  };
}

Step ConvolutionStep(const Loops& loops, const Plan& plan, const Group& group,
                     int32_t panels) {
  const Node& node = plan.graph.nodes[group.nodes[0]];
  return [&, panels, epilogue = Loop(loops, plan, group)](const Launch& launch,
                                                          Frame frame) {
    std::array<std::optional<BoundOperand>, 3> inputs;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      inputs[i].emplace(node.inputs[i], plan.PlaceOf(node.inputs[i]).In(frame));
    }
    const auto& [x, w, bias] = inputs;
    const Operand& y = node.outputs[0];
    std::byte* out = plan.PlaceOf(y).In(frame);
    const auto maps = [&](const Target& block) {
      if (epilogue.empty()) return;
      epilogue.RunBlock(frame, (block.data - out) / SizeOf(y.dtype), block.rows,
                        block.columns, block.stride);
    };
    Convolve(launch, x->tensor, w->tensor, bias ? &bias->tensor : nullptr,
             ConvAttrs(node.source->attrs), y.shape, out,
             panels != kNone ? frame[panels] : nullptr, std::cref(maps));
  };
}

// Calls an op's eager kernel. Its results already have their planned memory,
// which Launch::Allocate then returns instead of allocating.
Step KernelStep(const Plan& plan, const Node& node) {
  return [&](const Launch& launch, Frame frame) {
    const size_t count = node.inputs.size() + node.outputs.size();
    SmallScratch<1024> room(launch.allocator,
                            count * (sizeof(BoundOperand) + sizeof(void*)));
    auto* bound = reinterpret_cast<BoundOperand*>(room.data());
    auto* tensors = reinterpret_cast<TpTensor**>(bound + count);
    size_t i = 0;
    for (const auto* operands : {&node.inputs, &node.outputs}) {
      for (const Operand& x : *operands) {
        tensors[i++] =
            x.is_absent()
                ? nullptr
                : &(new (bound++) BoundOperand(x, plan.PlaceOf(x).In(frame)))
                       ->tensor;
      }
    }
    (*node.kernel)(launch, {.struct_size = sizeof(TpCall),
                            .op = node.source->op,
                            .inputs = tensors,
                            .num_inputs = node.inputs.size(),
                            .attrs = node.source->attrs,
                            .num_attrs = node.source->num_attrs,
                            .results = tensors + node.inputs.size(),
                            .num_results = node.outputs.size()});
    while (i-- > node.inputs.size()) {
      const void* payload = tensors[i]->payload;
      if ((--bound)->block.data != DataOf(*tensors[i]) && payload != nullptr) {
        throw Error(TP_INTERNAL, "the kernel replaced a planned payload");
      }
    }
  };
}

}  // namespace

BoundOperand::BoundOperand(const Operand& x, std::byte* data)
    : block{.data = data},
      tensor{.struct_size = sizeof(TpTensor),
             .payload = x.count() > 0 ? &block : nullptr,
             .dtype = x.dtype,
             .rank = static_cast<int32_t>(x.shape.size()),
             // Only a shape that depends on the data is ever written.
             .shape = const_cast<int64_t*>(x.shape.data()),
             .strides = x.strides.data()} {}

Step MakeStep(const Loops& loops, const Plan& plan, const Group& group,
              int32_t panels) {
  const Node& first = plan.graph.nodes[group.nodes[0]];
  switch (group.kind) {
    case Node::kCopy:
      return CopyStep(plan, first);
    case Node::kWrite:
      return WriteStep(loops, plan, first);
    case Node::kProduct:
      return first.is_convolution()
                 ? ConvolutionStep(loops, plan, group, panels)
                 : ProductStep(loops, plan, group, panels);
    case Node::kKernel:
      return KernelStep(plan, first);
    default:
      return
          [loop = Loop(loops, plan, group)](const Launch& launch, Frame frame) {
            loop.Run(launch, frame);
          };
  }
}

}  // namespace tp::cpu
