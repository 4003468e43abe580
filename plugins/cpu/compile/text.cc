#include "plugins/cpu/compile/text.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <cstring>
#include <map>
#include <span>
#include <vector>

namespace tp::cpu {
namespace {

using std::to_string;

std::string List(Ints values) {
  std::string text;
  for (const int64_t value : values) {
    text += (text.empty() ? "" : ", ") + to_string(value);
  }
  return "[" + text + "]";
}

std::string TypeOf(const Operand& x) {
  return std::string(CastTo(x.dtype)) + List(x.shape);
}

// The number, if its dtype is one of T, and otherwise only its dtype.
template <typename T, typename... Others>
std::string Number(const Scalar& literal, DLDataType dtype) {
  if (dtype == kDtypeOf<T>) {
    T value;
    std::memcpy(&value, literal.data(), sizeof value);
    std::array<char, 32> text;
    return {text.data(), std::to_chars(text.begin(), text.end(), value).ptr};
  }
  if constexpr (sizeof...(Others) > 0) return Number<Others...>(literal, dtype);
  return std::string(CastTo(dtype)) + " literal";
}

class Writer {
 public:
  explicit Writer(const Plan& plan)
      : plan_(plan), graph_(plan.graph), numbers_(graph_.buffers.size()) {}

  std::string Write(const Weights& weights) {
    std::map<int32_t, int64_t> packed;
    for (size_t i = 0; i < plan_.steps.size(); ++i) {
      const Group& step = plan_.steps[i];
      const bool constant = weights.IsConstant(weights.IndexOf(i));
      if (constant) {
        const Operand& b = graph_.nodes[step.nodes[0]].inputs[1];
        packed[weights.IndexOf(i)] = b.count() * SizeOf(ComputeDtype(b.dtype));
      }
      if (i == plan_.first_overwrite) text_ += "from here on, nothing fails\n";
      WriteStep(step, constant);
    }
    int64_t packed_bytes = 0;
    for (const auto& [data, bytes] : packed) packed_bytes += bytes;
    return "steps: " + to_string(plan_.steps.size()) +
           ", arena: " + to_string(plan_.arena_bytes) +
           " bytes, packed weights: " + to_string(packed_bytes) + " bytes\n" +
           text_;
  }

 private:
  void WriteStep(const Group& step, bool packed) {
    const bool is_loop = step.nodes.size() > 1 || step.kind == Node::kMap ||
                         step.kind == Node::kFold;
    if (step.kind == Node::kFold) {
      text_ += "loop over " + to_string(step.rows) + " rows of " +
               to_string(step.length) + ":\n";
    } else if (is_loop) {
      text_ += step.kind == Node::kMap ? "loop over " : "blocks of ";
      text_ += to_string(step.rows) + " elements:\n";
    }
    for (const int32_t index : step.nodes) {
      const Node& node = graph_.nodes[index];
      text_ += is_loop ? "  " : "";
      WriteNode(node, packed && node.kind == Node::kProduct);
    }
  }

  void WriteNode(const Node& node, bool packed) {
    if (node.kind == Node::kWrite) return WriteInPlace(node);
    std::string homes;
    for (const Operand& x : node.outputs) {
      numbers_[x.buffer] = next_number_++;
      if (&x != node.outputs.data()) text_ += ", ";
      text_ += Name(x.buffer) + ": " + TypeOf(x);
      if (plan_.places[x.buffer].base == kNone) continue;
      homes += (homes.empty() ? " -> " : ", ") + Home(x.buffer);
    }
    text_.append(" = ").append(node.name).append("(");
    const std::span inputs = node.inputs;
    const size_t count =
        node.kind == Node::kProduct ? node.product.factors : inputs.size();
    for (const Operand& x : inputs.first(count)) {
      if (&x != inputs.data()) text_ += packed ? ", packed " : ", ";
      text_ += x.is_absent() ? "None" : Use(x);
    }
    text_ += ")";
    for (const Operand& x : inputs.subspan(count)) text_ += " + " + Use(x);
    text_ += homes + "\n";
  }

  void WriteInPlace(const Node& node) {
    numbers_[node.output()] = next_number_++;
    text_ += Name(node.output()) + " = ";
    text_.append(node.name).append("(" + Use(node.region));
    for (const Operand& x : std::span(node.inputs).subspan(1)) {
      text_ += ", " + Use(x);
    }
    text_ += ") in place\n";
  }

  std::string Name(int32_t index) const {
    const Buffer& buffer = graph_.buffers[index];
    if (buffer.home == Buffer::kLiteral) {
      return Number<float, double, int32_t, int64_t>(
          graph_.literals[buffer.index], buffer.dtype);
    }
    const bool given = buffer.home == Buffer::kArgument;
    return std::string(given ? "arg" : "v") +
           to_string(given ? buffer.index : numbers_[index]);
  }

  // A buffer that is not read whole and in order comes with its strides.
  std::string Use(const Operand& x) const {
    const int64_t total = graph_.buffers[x.buffer].count;
    std::string text = Name(x.buffer);
    if (total == 1 || x.Repeats(total) == 1) return text;
    if (x.offset != 0) text += " from " + to_string(x.offset);
    return text + " as " + List(x.shape) + " by " + List(x.strides);
  }

  std::string Home(int32_t index) const {
    const Place& place = plan_.places[index];
    if (place.base == kArenaBase) {
      return "arena[" + to_string(place.offset) + ":" +
             to_string(place.offset + graph_.buffers[index].bytes()) + "]";
    }
    const size_t result = place.base - kArgumentBase - graph_.program.num_args;
    const int32_t replaced = graph_.program.replaces[result];
    return "result" + to_string(result) +
           (replaced != TP_NO_VALUE ? ", over " + Name(replaced) : "");
  }

  const Plan& plan_;
  const Graph& graph_;
  std::vector<int32_t> numbers_;  // By buffer, in the order of the text.
  int32_t next_number_ = 0;
  std::string text_;
};

}  // namespace

std::string Describe(const Plan& plan, const Weights& weights) {
  return Writer(plan).Write(weights);
}

void NameOps(const Plan& plan, const Group& step, std::span<char> text) {
  std::array<std::string_view, kMaxFusedNodes> named;
  size_t count = 0;
  size_t size = 0;
  const auto append = [&](std::string_view part) {
    size += part.copy(&text[size], text.size() - 1 - size);
  };
  const auto add = [&](std::string_view op) {
    if (count == named.size() || std::ranges::count(named, op) > 0) return;
    if (count > 0) append(", ");
    append(named[count++] = op);
  };
  for (const int32_t index : step.nodes) {
    const Node& node = plan.graph.nodes[index];
    add(node.kind == Node::kCopy ? node.name : node.source->op->name);
    if (node.kind == Node::kProduct &&
        node.inputs.size() > node.product.factors) {
      add("add");
    }
  }
  text[size] = '\0';
}

}  // namespace tp::cpu
