// A plugin with two devices that have no kernels and compile a few ops. It
// conforms, unless it is opened as compiler(fault=NAME). Its "compiler" is an
// interpreter that borrows the CPU's arithmetic.

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorplug/plugin.hpp"

namespace {

constexpr std::array<const char*, 2> kOptions = {"fault", nullptr};
constexpr std::array<std::string_view, 10> kCompiled = {
    "add",      "exp",     "matmul",   "maximum", "minimum",
    "multiply", "reshape", "subtract", "sum",     "take"};

// A payload is a tensor on the CPU.
tp::Tensor& Stored(const TpTensor* tensor) {
  return *static_cast<tp::Tensor*>(tensor->payload);
}

class CompilerDevice {
 public:
  explicit CompilerDevice(TpDevice& device)
      : fault_(device.options[0] != nullptr ? device.options[0] : "") {}

  bool Has(std::string_view fault) const { return fault_ == fault; }
  const tp::Device& cpu() const { return cpu_; }

  void CopyToDevice(const TpContext* context, const void* host,
                    TpTensor* result) const {
    tp::Tensor copy;
    tp::Check(tp::api->from_host(context, cpu_.get(), result->dtype,
                                 tp::TypeOf(*result).shape, host, copy.out()));
    result->payload = new tp::Tensor(copy);
  }

  void CopyFromDevice(const TpContext* context, const TpTensor* tensor,
                      void* host) const {
    tp::Check(tp::api->to_host(context, Stored(tensor).get(), host,
                               tp_num_bytes(tensor)));
  }

  void Deallocate(void* payload) const {
    delete static_cast<tp::Tensor*>(payload);
  }

  void Supports(const TpCall* call) const {
    if (std::ranges::count(kCompiled, call->op->name) != 0) return;
    throw tp::Error(Has("failed_refusal") ? TP_UNIMPLEMENTED : TP_DECLINED,
                    Has("silent_refusal") ? "" : "it has no unit for this");
  }

  void Compile(const TpContext* context, const TpProgram* program,
               TpExecutable* result) const;

  bool Collective(const TpContext* context, const TpCall* call) const {
    if (std::strcmp(call->attrs[0].string, "sum") != 0) return false;
    tp::Tensor sum = Stored(call->inputs[0]);
    for (size_t i = 1; i < call->num_inputs; ++i) {
      sum = tp::Op("add")({sum, Stored(call->inputs[i])}, {}, {}, context);
    }
    for (size_t i = 0; i < call->num_results; ++i) {
      const bool left_out = i > 0 && Has("reduced_to_root");
      call->results[i]->payload =
          new tp::Tensor(left_out ? Stored(call->inputs[i]) : sum);
    }
    return true;
  }

 private:
  std::string fault_;
  tp::Device cpu_{"cpu(threads=1)"};
};

class Interpreter {
 public:
  Interpreter(const CompilerDevice& device, const TpProgram& program)
      : device_(device), program_(program) {}

  void Run(const TpContext* context, const TpCall* call) {
    std::vector<tp::Tensor> values = Leaves(context, *call);
    for (const TpNode* node : std::span(program_.nodes, program_.num_nodes)) {
      values[node->result] = Evaluate(context, *node, values);
      for (size_t i = 0; i < program_.num_results; ++i) {
        const int32_t replaced = program_.replaces[i];
        if (program_.results[i] != node->result || replaced < 0) continue;
        if (device_.Has("early_overwrite")) {
          values[replaced] = values[node->result];
        }
        if (device_.Has("hidden_loss")) {
          Stored(call->inputs[replaced]) = values[node->result];
        }
      }
    }
    for (size_t i = 0; i < program_.num_results; ++i) {
      const tp::Tensor& value = values[program_.results[i]];
      if (program_.replaces[i] == TP_NO_VALUE) {
        call->results[i]->payload = new tp::Tensor(value);
        continue;
      }
      const TpTensor* replaced = call->inputs[program_.replaces[i]];
      Stored(replaced) = value;
      call->results[i]->payload = replaced->payload;
    }
    if (device_.Has("scratch_argument") && program_.num_nodes > 1) {
      Stored(call->inputs[0]) = values[program_.nodes[0]->result];
    }
  }

  void Text(const TpContext*, TpSink sink) const {
    sink.write(sink.state, device_.Has("latin_1") ? "\xb5" : "\xc2\xb5");
    sink.write(sink.state, "code:");
    for (const TpNode* node : std::span(program_.nodes, program_.num_nodes)) {
      sink.write(sink.state, " ");
      sink.write(sink.state, node->op->name);
    }
    sink.write(sink.state, "\n");
  }

 private:
  // The arguments and literals.
  std::vector<tp::Tensor> Leaves(const TpContext* context, const TpCall& call) {
    std::vector<tp::Tensor> values(program_.num_values);
    for (size_t i = 0; i < values.size(); ++i) {
      const TpValue& value = *program_.values[i];
      if (i < program_.num_args) values[i] = Stored(call.inputs[i]);
      if (value.literal == nullptr) continue;
      constexpr std::array<char, 16> kZero = {};
      tp::Check(tp::api->from_host(
          context, device_.cpu().get(), value.dtype, value.shape,
          device_.Has("lost_literal") ? kZero.data() : value.literal,
          values[i].out()));
    }
    if (device_.Has("frozen_arguments") && program_.num_nodes > 1) {
      if (first_values_.empty()) first_values_ = values;
      return first_values_;
    }
    return values;
  }

  tp::Tensor Evaluate(const TpContext* context, const TpNode& node,
                      const std::vector<tp::Tensor>& values) const {
    std::vector<const TpTensor*> inputs;
    for (const int32_t input : std::span(node.inputs, node.num_inputs)) {
      inputs.push_back(input != TP_NO_VALUE ? values[input].get() : nullptr);
    }
    tp::Tensor result;
    const TpCall call = {.struct_size = sizeof(TpCall),
                         .op = node.op,
                         .inputs = inputs.data(),
                         .num_inputs = inputs.size(),
                         .attrs = node.attrs,
                         .num_attrs = node.num_attrs,
                         .results = result.out(),
                         .num_results = 1};
    try {
      tp::Check(tp::api->run(context, &call));
    } catch (const tp::Error& error) {
      if (device_.Has("lost_origin")) throw tp::Error(error.code(), "a trap");
      // The CPU's message starts with the op and its own name.
      const std::string message = error.what();
      throw tp::Error(error.code(),
                      node.origin + message.substr(message.find(": ")));
    }
    return result;
  }

  const CompilerDevice& device_;
  const TpProgram& program_;
  std::vector<tp::Tensor> first_values_;
};

void CompilerDevice::Compile(const TpContext*, const TpProgram* program,
                             TpExecutable* result) const {
  if (Has("failed_compile") && program->num_nodes > 1) {
    throw tp::Error(TP_INTERNAL, "out of registers");
  }
  for (const TpValue* value : std::span(program->values, program->num_args)) {
    if (Has("kept_constant") && value->constant != nullptr) {
      tp::api->retain(value->constant);
    }
  }
  tp::Install(std::make_unique<Interpreter>(*this, *program), result);
}

TpError* CountDevices(int32_t* count) {
  *count = 2;
  return nullptr;
}

}  // namespace

TpError* tp_plugin_entry(const TpRuntime* runtime, const TpPlugin** plugin) {
  return tp::Entry<CompilerDevice>(
      runtime, plugin,
      {.kind = "compiler",
       .flags = TP_DEVICE_THREAD_SAFE | TP_DEVICE_FORK_SAFE,
       .options = kOptions.data(),
       .count_devices = CountDevices});
}
