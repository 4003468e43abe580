#include "core/program/text.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <unordered_map>
#include <vector>

#include "core/device/registry.h"
#include "core/execute/print.h"
#include "core/execute/transfer.h"

namespace tensorplug {
namespace {

// Keeps a user's text on one line, and within Graphviz's quotes.
std::string Escaped(const std::string& text) {
  return absl::Utf8SafeCEscape(text);
}

std::string AttrText(const TpAttr& attr) {
  switch (attr.kind) {
    case TP_BOOL:
      return attr.i != 0 ? "True" : "False";
    case TP_INT:
      return std::to_string(attr.i);
    case TP_FLOAT:
      return fmt::format("{}", attr.f);
    case TP_INTS:
      return TupleText(IntsOf(attr));
    case TP_DTYPE:
      return DtypeName(attr.dtype);
    default:
      return fmt::format("'{}'", Escaped(attr.string));
  }
}

std::string Heading(const Group& group) {
  if (group.device == nullptr) return "between devices";
  return fmt::format("{} on {}", group.compiled ? "piece" : "op by op",
                     group.device->name);
}

// Numbers the values and the variables as they appear, and writes each line.
class Namer {
 public:
  struct Leaf {
    ValueId id;
    std::string line;
  };

  Namer(const Context& context, const Program& program)
      : context_(context),
        program_(program),
        graph_(program.graph),
        numbers_(graph_.values.size(), -1) {
    for (size_t i = 0; i < graph_.num_args(); ++i) {
      AddLeaf(graph_.inputs[i],
              i < program.num_args()
                  ? fmt::format("argument {}", i)
                  : "read " + NameOf(*program.reads[i - program.num_args()]));
    }
    const auto capture = [&](ValueId id) {
      if (id != TP_NO_VALUE && numbers_[id] < 0 && !IsInline(id) &&
          graph_.values[id].constant) {
        AddLeaf(id, "captured");
      }
    };
    for (const Node& node : graph_.nodes) {
      std::ranges::for_each(node.inputs, capture);
    }
    std::ranges::for_each(graph_.outputs, capture);
  }

  const std::vector<Leaf>& leaves() const { return leaves_; }

  bool IsInline(ValueId id) const {
    return id == TP_NO_VALUE || graph_.values[id].kind == Value::kLiteral ||
           !graph_.values[id].type.device;
  }

  std::string Line(const Node& node) {
    std::vector<std::string> results;
    results.reserve(node.num_results);
    for (int32_t i = 0; i < node.num_results; ++i) {
      results.push_back(Declaration(node.result + i));
    }
    std::vector<std::string> args;
    for (const ValueId input : node.inputs) args.push_back(NameOf(input));
    const std::vector<const TpParam*>& params = node.op->signature.attrs;
    for (size_t i = 0; i < params.size(); ++i) {
      if (node.attrs[i].kind == TP_NONE) continue;
      args.push_back(
          fmt::format("{}={}", params[i]->name, AttrText(node.attrs[i])));
    }
    return fmt::format("{}{}{}({})", absl::StrJoin(results, ", "),
                       results.empty() ? "" : " = ", node.op->name,
                       absl::StrJoin(args, ", "));
  }

  // What becomes of an output.
  std::string Line(size_t output) {
    const std::string value = NameOf(graph_.outputs[output]);
    if (output < program_.num_results()) return "return " + value;
    return fmt::format(
        "write {} to {}", value,
        NameOf(*program_.writes[output - program_.num_results()]));
  }

 private:
  void AddLeaf(ValueId id, const std::string& what) {
    leaves_.push_back({id, fmt::format("{} = {} on {}", Declaration(id), what,
                                       graph_.values[id].type.device->name)});
  }

  std::string Declaration(ValueId id) {
    numbers_[id] = next_++;
    return NameOf(id) + ": " + graph_.values[id].type.Text();
  }

  std::string NameOf(const Variable& variable) {
    const auto found = variables_.emplace(&variable, variables_.size()).first;
    return fmt::format("variable {}", found->second);
  }

  std::string NameOf(ValueId id) const {
    if (id == TP_NO_VALUE) return "None";
    if (!IsInline(id)) return fmt::format("%{}", numbers_[id]);
    const Value& value = graph_.values[id];
    StatusOr<TensorRef> number = value.constant;
    if (const auto cpu = HostDevice(); !value.constant) {
      number = cpu.ok() ? Upload(context_, **cpu, value.type.dtype, {},
                                 value.literal.bytes)
                        : cpu.status();
    }
    return number.ok() ? Print(context_, **number, TP_PRINT_VALUES) : "literal";
  }

  const Context& context_;
  const Program& program_;
  const Graph& graph_;
  std::vector<int32_t> numbers_;  // By value.
  int32_t next_ = 0;
  std::vector<Leaf> leaves_;
  std::unordered_map<const Variable*, size_t> variables_;
};

// The node's origin and why it is not compiled, as far as they tell anything.
std::string Note(const Node& node, bool with_device) {
  std::vector<std::string> parts;
  if (with_device) parts.emplace_back(node.device->name);
  if (*node.origin != node.op->name) parts.push_back(Escaped(*node.origin));
  if (!node.reason.empty()) parts.push_back(Escaped(node.reason));
  return absl::StrJoin(parts, "; ");
}

std::string AsText(const Graph& graph, Namer& namer,
                   std::span<const Stage> stages) {
  std::string text;
  const auto add = [&](const Node& node, const char* indent, bool with_device) {
    const std::string note = Note(node, with_device);
    text += fmt::format("{}{}{}{}\n", indent, namer.Line(node),
                        note.empty() ? "" : "  # ", note);
  };
  for (const auto& leaf : namer.leaves()) text += leaf.line + "\n";
  for (size_t i = 0; i < stages.size(); ++i) {
    for (const Group& group : stages[i]) {
      text += fmt::format("stage {}, {}:\n", i, Heading(group));
      for (const Node* node : group.nodes) {
        add(*node, "  ", group.device == nullptr);
      }
    }
  }
  if (stages.empty()) {
    for (const Node& node : graph.nodes) add(node, "", true);
  }
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    text += namer.Line(i) + "\n";
  }
  return text;
}

std::string AsGraphviz(const Graph& graph, Namer& namer,
                       std::span<const Stage> stages) {
  std::string text = "digraph program {\n  node [shape=box];\n";
  std::string edges;
  std::vector<size_t> boxes(graph.values.size());  // By value.
  size_t count = 0;
  const auto add_box = [&](const std::string& label,
                           std::span<const ValueId> inputs) {
    text += fmt::format("  n{} [label=\"{}\"];\n", count, Escaped(label));
    for (const ValueId input : inputs) {
      if (namer.IsInline(input)) continue;
      edges += fmt::format("  n{} -> n{};\n", boxes[input], count);
    }
    return count++;
  };
  const auto add = [&](const Node& node) {
    std::fill_n(
        boxes.begin() + node.result, node.num_results,
        add_box(namer.Line(node) + "\n" + Note(node, true), node.inputs));
  };
  for (const auto& leaf : namer.leaves()) {
    boxes[leaf.id] = add_box(leaf.line, {});
  }
  for (const Stage& stage : stages) {
    for (const Group& group : stage) {
      text += fmt::format("  subgraph cluster_{} {{\n  label=\"{}\";\n", count,
                          Escaped(Heading(group)));
      for (const Node* node : group.nodes) add(*node);
      text += "  }\n";
    }
  }
  if (stages.empty()) std::ranges::for_each(graph.nodes, add);
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    add_box(namer.Line(i), {&graph.outputs[i], 1});
  }
  return text + edges + "}\n";
}

}  // namespace

std::string Show(const Context& context, const Program& program,
                 std::span<const Stage> stages, TpFormat format) {
  Namer namer(context, program);
  return format == TP_FORMAT_GRAPHVIZ ? AsGraphviz(program.graph, namer, stages)
                                      : AsText(program.graph, namer, stages);
}

}  // namespace tensorplug
