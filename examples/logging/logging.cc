// A device that wraps any other and logs its ops, programs and copies, one to a
// line.
//
//   logging(cpu)                     to stderr
//   logging(tpu:1, file="ops.log")   appended to a file

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <span>
#include <string>
#include <system_error>
#include <tensorplug/plugin.hpp>
#include <utility>
#include <vector>

namespace {

constexpr std::array<const char*, 2> kOptions = {"file", nullptr};

// A payload is a handle on a tensor of the wrapped device.
const TpTensor* Unwrap(const TpTensor* tensor) {
  if (tensor == nullptr) return nullptr;
  return static_cast<const tp::Tensor*>(tensor->payload)->get();
}

void Wrap(const tp::Tensor& inner, TpTensor* slot) {
  for (int32_t axis = 0; axis < slot->rank; ++axis) {
    if (slot->shape[axis] == TP_UNKNOWN_DIM) {
      slot->shape[axis] = inner->shape[axis];
    }
  }
  slot->payload = new tp::Tensor(inner);
}

// "float32[2, 3]".
std::string TypeOf(const TpTensor* tensor) {
  if (tensor == nullptr) return "None";
  std::string text = tp::api->dtype_name(tensor->dtype);
  text += '[';
  for (int32_t axis = 0; axis < tensor->rank; ++axis) {
    if (axis > 0) text += ", ";
    const int64_t dim = tensor->shape[axis];
    text += dim == TP_UNKNOWN_DIM ? "?" : std::to_string(dim);
  }
  return text + ']';
}

std::string TypesOf(const TpTensor* const* tensors, size_t count) {
  std::string text;
  for (size_t i = 0; i < count; ++i) {
    text += (i > 0 ? ", " : "") + TypeOf(tensors[i]);
  }
  return text;
}

class LoggingDevice {
 public:
  explicit LoggingDevice(TpDevice& device) : inner_(device.components[0]) {
    device.dtypes = inner_->dtypes;
    device.num_dtypes = inner_->num_dtypes;
    device.flags |= TP_DEVICE_INT32_INDICES;
    if (const char* path = device.options[0]) {
      file_.reset(std::fopen(path, "ae"));
      if (file_ == nullptr) {
        const std::string reason = std::generic_category().message(errno);
        throw tp::Error(TP_INVALID_ARGUMENT,
                        std::string("cannot open ") + path + ": " + reason);
      }
    }
  }

  void CopyToDevice(const TpContext* context, const void* host,
                    TpTensor* result) {
    Log("copy_to_device " + TypeOf(result));
    tp::Tensor copy;
    const TpInts shape = {result->shape, static_cast<size_t>(result->rank)};
    tp::Check(tp::api->from_host(context, inner_, result->dtype, shape, host,
                                 copy.out()));
    Wrap(copy, result);
  }

  void CopyFromDevice(const TpContext* context, const TpTensor* tensor,
                      void* host) {
    Log("copy_from_device " + TypeOf(tensor));
    tp::Check(
        tp::api->to_host(context, Unwrap(tensor), host, tp_num_bytes(tensor)));
  }

  // Always a copy: a write to `source` must not show in this device's tensor.
  void CopyFromPeer(const TpContext* context, const TpTensor* source,
                    TpTensor* result) {
    Log("copy_from_peer " + TypeOf(source) + " from " + source->device->name);
    tp::Tensor copy;
    tp::Check(
        tp::api->transfer(context, source, inner_, TP_COPY_ALWAYS, copy.out()));
    Wrap(copy, result);
  }

  void Deallocate(void* payload) { delete static_cast<tp::Tensor*>(payload); }

  void Summarize(const TpContext* context, const TpTensor* tensor,
                 TpSink sink) {
    tp::Check(tp::api->print(context, Unwrap(tensor), TP_PRINT_SUMMARY, sink));
  }

  void Wait(const TpContext* context, const TpTensor* tensor) {
    tp::Check(tp::api->wait(context, inner_, Unwrap(tensor)));
  }

  // One kernel serves every op. The wrapped device falls back for itself.
  TpKernel FindKernel(const TpOp*, DLDataType, DLDataType, void**) {
    return tp::Hook<&LoggingDevice::Forward>;
  }

  // The wrapped device partitions a program for itself, too.
  void Supports(const TpCall*) {}

  void Compile(const TpContext*, const TpProgram* program,
               TpExecutable* result) {
    std::string name;
    for (const TpNode* node : std::span(program->nodes, program->num_nodes)) {
      name += name.empty() ? "program[" : " ";
      name += node->op->name;
    }
    auto compiled = std::make_unique<Compiled>(*this, name + ']');
    tp::Check(tp::api->function_of(program, inner_, &compiled->function));
    tp::Install(std::move(compiled), result);
  }

 private:
  struct Closer {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  struct Compiled {
    ~Compiled() { tp::api->function_free(function); }

    void Run(const TpContext* context, const TpCall* call) const {
      device.Relay(name, *call, [&](const TpCall& inner) {
        return tp::api->function_call(context, function,
                                      {inner.inputs, inner.num_inputs},
                                      inner.results, inner.num_results);
      });
    }

    void Text(const TpContext* context, TpSink sink) const {
      tp::Check(tp::api->function_text(context, function, TP_STAGE_DEVICE,
                                       TP_FORMAT_TEXT, sink));
    }

    const LoggingDevice& device;
    std::string name;
    TpFunction* function = nullptr;
  };

  void Forward(const TpContext* context, const TpCall* call) {
    Relay(call->op->name, *call,
          [&](const TpCall& inner) { return tp::api->run(context, &inner); });
  }

  // Logs a call, has `run` make it on the wrapped device and fills its slots.
  template <typename Run>
  void Relay(const std::string& name, const TpCall& call, Run run) const {
    Log(name + '(' + TypesOf(call.inputs, call.num_inputs) + ") -> " +
        TypesOf(call.results, call.num_results));
    std::vector<const TpTensor*> inputs(call.num_inputs);
    std::transform(call.inputs, call.inputs + call.num_inputs, inputs.begin(),
                   Unwrap);
    std::vector<tp::Tensor> results(call.num_results);
    tp::Check(run({.struct_size = sizeof(TpCall),
                   .op = call.op,
                   .device = inner_,
                   .inputs = inputs.data(),
                   .num_inputs = inputs.size(),
                   .attrs = call.attrs,
                   .num_attrs = call.num_attrs,
                   .results = tp::Out(results),
                   .num_results = results.size(),
                   .donated = call.donated}));
    for (size_t i = 0; i < results.size(); ++i) {
      Wrap(results[i], call.results[i]);
    }
  }

  // Called before the work and flushed, so that after a crash the last line
  // names the culprit. One call of fprintf keeps the lines of threads apart.
  void Log(const std::string& event) const {
    std::FILE* file = file_ != nullptr ? file_.get() : stderr;
    std::fprintf(file, "%s: %s\n", inner_->name, event.c_str());
    std::fflush(file);
  }

  TpDevice* inner_;
  std::unique_ptr<std::FILE, Closer> file_;
};

}  // namespace

TpError* tp_plugin_entry(const TpRuntime* runtime, const TpPlugin** plugin) {
  // The runtime holds the wrapped device to its own flags.
  return tp::Entry<LoggingDevice>(
      runtime, plugin,
      {.kind = "logging",
       .flags = TP_DEVICE_THREAD_SAFE | TP_DEVICE_FORK_SAFE,
       .options = kOptions.data(),
       .min_components = 1,
       .max_components = 1});
}
