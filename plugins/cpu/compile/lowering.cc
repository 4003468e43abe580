#include "plugins/cpu/compile/lowering.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <utility>

#include "plugins/cpu/compile/in_place.h"

namespace tp::cpu {
namespace {

// This device's lowering of the views that are not reshapes. `shape` is the
// result's.
using Viewer = Operand (*)(const Operand& x, const TpAttr* attrs, Ints shape);
constexpr std::pair<std::string_view, Viewer> kViews[] = {
    {"permute_dims", [](const Operand& x, const TpAttr* attrs,
                        Ints) { return x.Permuted(IntsOf(attrs[0])); }},
    {"broadcast_to", [](const Operand& x, const TpAttr*,
                        Ints shape) { return x.Broadcast(shape); }},
    {"slice",
     [](const Operand& x, const TpAttr* attrs, Ints shape) {
       return x.Sliced(IntsOf(attrs[0]), IntsOf(attrs[2]), shape);
     }},
};

Viewer FindViewer(const TpOp& op) {
  for (const auto& [name, viewer] : kViews) {
    if (name == op.name) return viewer;
  }
  return nullptr;
}

// The dtype by which the runtime would ask for this op's kernel.
// `dtype_of(i)` is that of input i, if it is present.
template <typename DtypeOf>
DLDataType OperandsOf(const TpOp& op, DLDataType result, DtypeOf dtype_of) {
  for (const TpParam* param : std::span(op.params, op.num_params)) {
    if (param->kind != TP_OPERAND && param->kind != TP_OPERANDS) continue;
    if (const auto dtype = dtype_of(param->position)) return *dtype;
  }
  return result;
}

// Whether a copy by blocks is faster than reading it a row at a time.
bool SuitsBlockCopy(const Operand& x) {
  View view = x.At(nullptr);
  if (view.rank() < 2 || view.count() < 256) return false;
  const int64_t stride = view.PopAxis().stride;
  return stride != 0 && stride != view.size() && view.has_dense_rows();
}

bool IsPlain(const Operand& x) { return !x.is_absent() && x.count() > 0; }

// A row that is too long for a tile is folded in equal pieces. Returns their
// length, or 0 if no suitable one divides the row.
int64_t PieceOf(int64_t length) {
  for (int64_t piece = 1024; piece >= 128; --piece) {
    if (length % piece == 0) return piece;
  }
  return 0;
}

class Lowering {
 public:
  Lowering(const Loops& loops, Graph& graph)
      : loops_(loops),
        graph_(graph),
        program_(graph.program),
        values_(program_.num_values),
        in_place_(graph, values_) {}

  void Run() {
    for (size_t i = 0; i < program_.num_values; ++i) {
      const TpValue& value = *program_.values[i];
      if (i < program_.num_args) {
        values_[i] = Argument(value, static_cast<int32_t>(i));
        in_place_.Define(static_cast<int32_t>(i));
      } else if (value.literal != nullptr) {
        values_[i] = NewLiteral(value.dtype, value.literal);
      }
    }
    std::vector<const TpNode*> sources(program_.num_values);
    for (; std::cmp_less(position_, program_.num_nodes); ++position_) {
      source_ = program_.nodes[position_];
      if (auto written = in_place_.ScatterOverAxes(position_)) {
        position_ += 2;
        values_[program_.nodes[position_]->result] = *std::move(written);
      } else {
        LowerNode();
      }
      const int32_t first = program_.nodes[position_]->result;
      for (int32_t i = 0; std::cmp_less(i, source_->op->num_results); ++i) {
        sources[first + i] = source_;
        in_place_.Define(first + i, source_);
      }
    }
    for (size_t i = 0; i < program_.num_results; ++i) {
      source_ = sources[program_.results[i]];
      MakeResult(values_[program_.results[i]], static_cast<int32_t>(i));
    }
  }

 private:
  Operand Argument(const TpValue& value, int32_t index) {
    Operand argument = graph_.NewBuffer(value.dtype, ShapeOf(value));
    graph_.buffers.back().home = Buffer::kArgument;
    graph_.buffers.back().index = index;
    if (value.constant != nullptr) {
      std::copy_n(value.constant->strides, value.shape.size,
                  argument.strides.begin());
    }
    return argument;
  }

  Operand NewLiteral(DLDataType dtype, const void* element) {
    Operand literal = graph_.NewBuffer(dtype, {});
    graph_.buffers.back().home = Buffer::kLiteral;
    graph_.buffers.back().index = static_cast<int32_t>(graph_.literals.size());
    std::memcpy(graph_.literals.emplace_back().data(), element, SizeOf(dtype));
    return literal;
  }

  void MakeResult(const Operand& value, int32_t index) {
    const int32_t storage = graph_.StorageOf(value.buffer);
    const int32_t replaced = program_.replaces[index];
    const bool revised = storage != value.buffer;
    const bool whole = value.Repeats(BufferOf(value).count) == 1;
    if (whole && storage == replaced) return;  // It is there already.
    // The value's buffer becomes the result, if it can. One that was written in
    // place cannot replace an argument, since the write comes too early: a
    // later step may still read the argument, or fail.
    const bool own = whole && !(revised && replaced != TP_NO_VALUE) &&
                     graph_.buffers[storage].home == Buffer::kTemporary;
    Buffer& buffer = graph_.buffers[own ? storage : Copy(value).buffer];
    buffer.home = Buffer::kResult;
    buffer.index = index;
  }

  const Buffer& BufferOf(const Operand& x) const {
    return graph_.buffers[x.buffer];
  }

  void LowerNode() {
    std::vector<Operand> inputs;
    inputs.reserve(source_->num_inputs);
    for (const int32_t i : std::span(source_->inputs, source_->num_inputs)) {
      inputs.push_back(i != TP_NO_VALUE ? values_[i] : Operand());
    }
    const TpValue& result = *program_.values[source_->result];
    const auto dtype_of = [&](size_t i) -> std::optional<DLDataType> {
      if (i >= inputs.size() || inputs[i].is_absent()) return std::nullopt;
      return inputs[i].dtype;
    };
    const KernelQuery query = {loops_, source_->op->name,
                               OperandsOf(*source_->op, result.dtype, dtype_of),
                               result.dtype};
    const Ints shape = ShapeOf(result);
    std::optional<Operand> value = Move(query, inputs, shape);
    if (!value) value = Multiply(query, inputs, shape);
    if (!inputs.empty() && std::ranges::all_of(inputs, IsPlain)) {
      if (!value) value = Reduction(query, inputs[0], shape);
      if (!value) value = Elementwise(query, inputs, shape);
    }
    if (value) {
      values_[source_->result] = *std::move(value);
    } else {
      CallKernel(query, std::move(inputs));
    }
  }

  Operand Add(Node node, DLDataType dtype, Ints shape) {
    node.source = source_;
    return graph_.Add(std::move(node), dtype, shape);
  }

  Operand Copy(const Operand& x) { return graph_.Copy(x, source_); }

  // The ops that only rearrange elements.
  std::optional<Operand> Move(const KernelQuery& query,
                              std::span<const Operand> inputs, Ints shape) {
    if (Reshapes(*source_->op)) {
      if (auto view = inputs[0].Reshaped(shape)) return view;
      return Copy(inputs[0]).Reshaped(shape);
    }
    if (const Viewer viewer = FindViewer(*source_->op)) {
      return viewer(inputs[0], source_->attrs, shape);
    }
    if (query.op == "update") return in_place_.Update(position_);
    if (query.op == "put" || query.op == "scatter_add") {
      return in_place_.Scatter(position_);
    }
    if (query.op == "copy" ||
        (query.op == "astype" && query.operands == query.result)) {
      // Nothing changes a value, so a copy only serves to make it dense.
      const View view = inputs[0].At(nullptr);
      return view.is_dense() || view.is_constant() ? inputs[0]
                                                   : Copy(inputs[0]);
    }
    return std::nullopt;
  }

  // The inputs have one shape. A map of literals is done here and now.
  Operand Map(std::string_view name, MapLoop loop, std::vector<Operand> inputs,
              DLDataType dtype) {
    const std::vector<int64_t> shape = inputs[0].shape;
    std::array<const void*, kMaxMapInputs> known{};
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (const Buffer& buffer = BufferOf(inputs[i]);
          buffer.home == Buffer::kLiteral) {
        known[i] = graph_.literals[buffer.index].data();
      } else {
        return Add({.kind = Node::kMap,
                    .name = name,
                    .inputs = std::move(inputs),
                    .map = loop},
                   dtype, shape);
      }
    }
    Scalar element;
    loop(element.data(), known.data(), 1);
    return NewLiteral(dtype, element.data()).Broadcast(shape);
  }

  Operand Convert(MapLoop loop, const Operand& x, DLDataType dtype) {
    return loop != nullptr ? Map(CastTo(dtype), loop, {x}, dtype) : x;
  }

  std::optional<Operand> Elementwise(const KernelQuery& query,
                                     std::vector<Operand> inputs, Ints shape) {
    if (inputs.size() > kMaxMapInputs) return std::nullopt;
    const MapStages stages = FindMapStages(query, source_->attrs);
    if (stages.loop == nullptr) return std::nullopt;
    for (Operand& x : inputs) {
      if (SuitsBlockCopy(x)) x = Copy(x);
      x = Convert(stages.widen, x, kFloat32).Broadcast(shape);
    }
    const DLDataType dtype = stages.narrow ? stages.wide : query.result;
    const std::string_view name =
        query.op == "astype" ? CastTo(dtype) : query.op;
    return Convert(stages.narrow,
                   Map(name, stages.loop, std::move(inputs), dtype),
                   query.result);
  }

  // The length of the dense rows that the node reduces, or 0.
  int64_t RowLength(const Operand& x) const {
    const Ints axes = IntsOf(source_->attrs[0]);
    int64_t length = 1;
    for (int64_t axis = 0; axis < std::ssize(x.shape); ++axis) {
      if (std::ranges::find(axes, axis) != axes.end()) {
        length *= x.shape[axis];
      } else if (length > 1 && x.shape[axis] > 1) {
        return 0;
      }
    }
    return length > 1 && x.At(nullptr).has_dense_rows() ? length : 0;
  }

  std::optional<Operand> Reduction(const KernelQuery& query, Operand x,
                                   Ints shape) {
    const char* combiner = source_->op->combiner;
    if (combiner == nullptr || x.dtype != query.result) return std::nullopt;
    const DLDataType wide = ComputeDtype(x.dtype);
    const FoldLoop loop = loops_.fold.Find(combiner, wide);
    const int64_t length = RowLength(x);
    if (loop == nullptr || length == 0) return std::nullopt;
    // The kernel of prod reads the factors again if it gets a NaN, which a
    // fused loop could not do.
    const bool rounds = wide.code == kDLFloat || wide.code == kDLComplex;
    if (query.op == "prod" && rounds) return std::nullopt;
    std::vector<int64_t> pieces;
    for (pieces = {length}; pieces.back() > kMaxRow;) {
      const int64_t piece = PieceOf(pieces.back());
      if (piece == 0) return std::nullopt;
      pieces.push_back(std::exchange(pieces.back(), piece) / piece);
    }
    const bool mean = query.op == "mean";
    const MapLoop divide = loops_.map.Find("divide", wide);
    const MapLoop from_int64 = loops_.Cast(kDtypeOf<int64_t>, wide);
    if (mean && (divide == nullptr || from_int64 == nullptr)) {
      return std::nullopt;
    }

    x = Convert(loops_.Widen(x.dtype), x, wide);
    for (const int64_t piece : pieces) {
      const int64_t rows = x.count() / piece;
      x = Add({.kind = Node::kFold,
               .name = mean ? "sum" : query.op,
               .inputs = {x},
               .fold = loop,
               .length = piece},
              wide, rows == CountOf(shape) ? shape : Ints(&rows, 1));
    }
    if (mean) {
      const Operand divisor =
          Convert(from_int64, NewLiteral(kDtypeOf<int64_t>, &length), wide);
      x = Map("divide", divide, {x, divisor.Broadcast(shape)}, wide);
    }
    return Convert(loops_.Narrow(query.result), x, query.result);
  }

  std::optional<Operand> Multiply(const KernelQuery& query,
                                  std::span<const Operand> inputs, Ints shape) {
    Product product = FindProduct(query);
    if (query.op == "nn.conv") {
      product = {.dtype = ComputeDtype(query.result),
                 .packing = Product::kPanels};
      if (inputs[2].is_absent()) inputs = inputs.first(2);
    } else if (product.multiply == nullptr) {
      return std::nullopt;
    }
    if (CountOf(shape) == 0 || !std::ranges::all_of(inputs, IsPlain))
      return std::nullopt;
    Operand sums = Add({.kind = Node::kProduct,
                        .name = query.op,
                        .inputs = {inputs.begin(), inputs.end()},
                        .product = product},
                       product.dtype, shape);
    if (product.dtype == query.result) return sums;
    return Convert(loops_.Cast(product.dtype, query.result), sums,
                   query.result);
  }

  void CallKernel(const KernelQuery& query, std::vector<Operand> inputs) {
    auto& kernel =
        kernels_[{source_->op, query.operands.code, query.operands.bits,
                  query.result.code, query.result.bits}];
    if (kernel == nullptr) kernel = std::make_shared<Kernel>(FindKernel(query));
    if (!*kernel) {
      throw Error(TP_DECLINED, std::string(source_->origin) + ": no kernel");
    }
    Node node = {.kind = Node::kKernel,
                 .name = query.op,
                 .source = source_,
                 .inputs = std::move(inputs),
                 .kernel = kernel};
    for (size_t i = 0; i < source_->op->num_results; ++i) {
      const TpValue& result = *program_.values[source_->result + i];
      node.outputs.push_back(graph_.NewBuffer(result.dtype, ShapeOf(result)));
      values_[source_->result + i] = node.outputs.back();
    }
    graph_.nodes.push_back(std::move(node));
  }

  const Loops& loops_;
  Graph& graph_;
  const TpProgram& program_;
  std::vector<Operand> values_;
  InPlace in_place_;
  const TpNode* source_ = nullptr;  // The node that is being lowered.
  int32_t position_ = 0;            // Of that node.
  std::map<std::tuple<const TpOp*, int, int, int, int>,
           std::shared_ptr<const Kernel>>
      kernels_;
};

}  // namespace

bool CanLower(const Loops& loops, const TpCall& call) {
  const std::string_view op = call.op->name;
  if (Reshapes(*call.op) || FindViewer(*call.op) != nullptr || op == "update")
    return true;
  // Its parts, maximum and minimum, fuse with the ops around them.
  if (op == "clip") return false;
  // Its kernel declines a sorter, which a step of a program may not do.
  if (op == "searchsorted" && call.inputs[2] != nullptr) return false;
  const auto dtype_of = [&](size_t i) -> std::optional<DLDataType> {
    if (i >= call.num_inputs || call.inputs[i] == nullptr) return std::nullopt;
    return call.inputs[i]->dtype;
  };
  const DLDataType result = call.results[0]->dtype;
  return FindKernel({loops, op, OperandsOf(*call.op, result, dtype_of),
                     result}) != nullptr;
}

Graph Lower(const Loops& loops, const TpProgram& program) {
  Graph graph = {program};
  graph.nodes.reserve(program.num_nodes);
  Lowering(loops, graph).Run();
  return graph;
}

}  // namespace tp::cpu
