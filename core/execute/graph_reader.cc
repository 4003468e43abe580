// Checking a TpProgram that comes from a plugin.

#include <algorithm>
#include <cstring>

#include "core/base/growable.h"
#include "core/execute/graph.h"

namespace tensorplug {
namespace {

template <typename T>
StatusOr<std::span<const T>> List(const char* name, const T* data,
                                  size_t size) {
  if (size > kMaxValues) {
    return Invalid("{} has {} entries, past the limit of {}", name, size,
                   kMaxValues);
  }
  if (data == nullptr && size > 0) return Invalid("{} is null", name);
  return std::span(data, size);
}

// Gives `read` our version of each struct of a list.
template <typename T, typename Read>
Status ForEach(const char* name, const T* const* data, size_t size, Read read) {
  TP_ASSIGN_OR_RETURN(const auto list, List(name, data, size));
  for (size_t i = 0; i < size; ++i) {
    const Status status =
        list[i] != nullptr ? read(KnownFields(list[i])) : Invalid("it is null");
    if (!status.ok()) return Prefixed(fmt::format("{}[{}]", name, i), status);
  }
  return OkStatus();
}

class ProgramReader {
 public:
  ProgramReader(const TpProgram& piece, Device& device)
      : piece_(piece),
        device_(device),
        graph_{.devices = {Ref<Device>(&device)}} {}

  StatusOr<Graph> Read() && {
    if (piece_.num_args > piece_.num_values) {
      return Invalid("it has {} arguments, but only {} values", piece_.num_args,
                     piece_.num_values);
    }
    TP_RETURN_IF_ERROR(ForEach("values", piece_.values, piece_.num_values,
                               [&](const TpValue& x) { return AddValue(x); }));
    TP_RETURN_IF_ERROR(ForEach("nodes", piece_.nodes, piece_.num_nodes,
                               [&](const TpNode& x) { return AddNode(x); }));
    TP_ASSIGN_OR_RETURN(const auto results,
                        List("results", piece_.results, piece_.num_results));
    for (size_t i = 0; i < results.size(); ++i) {
      const Status status =
          AddResult(results[i], piece_.replaces != nullptr ? piece_.replaces[i]
                                                           : TP_NO_VALUE);
      if (!status.ok()) return Prefixed(fmt::format("results[{}]", i), status);
    }
    return std::move(graph_);
  }

 private:
  // What has become of a value so far. kTaken is for a result of the piece, and
  // for an argument that is constant or that a result replaces.
  enum State : uint8_t { kUndefined, kDefined, kTaken };

  bool Is(int64_t id, State state) const {
    return id >= 0 && id < std::ssize(states_) && states_[id] == state;
  }

  Status AddValue(const TpValue& given) {
    TP_RETURN_IF_ERROR(CheckDtype(given.dtype));
    TP_ASSIGN_OR_RETURN(const Ints shape,
                        List("shape", given.shape.data, given.shape.size));
    TP_RETURN_IF_ERROR(CheckSize(shape, given.dtype));
    if (std::ranges::any_of(shape,
                            [](int64_t dim) { return dim < TP_UNKNOWN_DIM; })) {
      return CheckDims(shape);
    }
    Value value = {Value::kComputed, {&device_, given.dtype, ToDims(shape)}};
    if (graph_.values.size() < piece_.num_args) {
      value.kind = Value::kInput;
      graph_.inputs.push_back(static_cast<ValueId>(graph_.values.size()));
    } else if (given.literal != nullptr) {
      if (!shape.empty()) {
        return Invalid("a literal has rank 0, not shape {}", ShapeText(shape));
      }
      value.kind = Value::kLiteral;
      value.literal.dtype = given.dtype;
      std::memcpy(value.literal.bytes, given.literal, ItemSize(given.dtype));
    }
    states_.push_back(value.kind == Value::kComputed ? kUndefined
                      : given.constant != nullptr    ? kTaken
                                                     : kDefined);
    graph_.values.push_back(std::move(value));
    return OkStatus();
  }

  Status AddNode(const TpNode& given) {
    if (given.op == nullptr) return Invalid("op is null");
    const Op& op = Op::From(given.op);
    if (op.def.writes) return Invalid("{} is not pure", op.name);
    TP_ASSIGN_OR_RETURN(const auto inputs,
                        List("inputs", given.inputs, given.num_inputs));
    for (const ValueId input : inputs) {
      if (input != TP_NO_VALUE && !Is(input, kDefined) && !Is(input, kTaken)) {
        return Invalid("it reads value {}, which nothing before it defines",
                       input);
      }
    }
    if (given.num_attrs != op.signature.attrs.size()) {
      return Invalid("{} has {} attributes, not {}", op.name,
                     op.signature.attrs.size(), given.num_attrs);
    }
    TP_ASSIGN_OR_RETURN(const auto attrs,
                        List("attrs", given.attrs, given.num_attrs));
    for (const TpParam* param : op.signature.attrs) {
      TP_RETURN_IF_ERROR(CheckAttr(*param, attrs[param->position]));
    }
    const auto count = static_cast<int32_t>(op.num_results);
    for (int64_t id = given.result; id - given.result < count; ++id) {
      if (!Is(id, kUndefined)) {
        return Invalid("its result {} is no value, or is defined already", id);
      }
      states_[id] = kDefined;
    }
    graph_.nodes.push_back(
        {.op = &op,
         .device = &device_,
         .inputs = {inputs.begin(), inputs.end()},
         .attrs = Attrs(attrs),
         .result = given.result,
         .num_results = count,
         .origin = std::make_shared<std::string>(
             given.origin != nullptr ? given.origin : op.name)});
    return OkStatus();
  }

  Status AddResult(ValueId id, ValueId replaced) {
    if (!Is(id, kDefined) || graph_.values[id].kind != Value::kComputed) {
      return Invalid("value {} is no node's result, or is listed twice", id);
    }
    states_[id] = kTaken;
    graph_.outputs.push_back(id);
    graph_.replaces.push_back(replaced);
    if (replaced == TP_NO_VALUE) return OkStatus();
    if (!Is(replaced, kDefined) ||
        graph_.values[replaced].kind != Value::kInput) {
      return Invalid(
          "it replaces value {}, which is no argument, is constant, or is "
          "replaced twice",
          replaced);
    }
    states_[replaced] = kTaken;
    const Type& from = graph_.values[replaced].type;
    const Type& to = graph_.values[id].type;
    if (from.dtype == to.dtype && from.shape == to.shape) return OkStatus();
    return Invalid("{} cannot replace {}", to.Text(), from.Text());
  }

  const TpProgram& piece_;
  Device& device_;
  Graph graph_;
  std::vector<State> states_;  // By value.
};

}  // namespace

StatusOr<Graph> ReadGraph(const TpProgram& given, Device& device) {
  const TpProgram piece = KnownFields(&given);
  return ProgramReader(piece, device).Read();
}

}  // namespace tensorplug
