// The parallel device: a tensor is a tuple with one part on each component, and
// an op applies to every part.

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "plugins/parallel/collectives.h"
#include "plugins/parallel/components.h"
#include "tensorplug/plugin.hpp"

namespace tensorplug::parallel {
namespace {

using tp::api;
using tp::Check;

constexpr size_t kMaxComponents = 1024;

// The elements that one component reads and writes, roughly.
int64_t Work(const TpCall& call) {
  const auto size = [](const TpTensor* tensor) {
    while (tp_num_elements(tensor) == TP_UNKNOWN_DIM &&
           tensor->payload != nullptr &&
           std::string_view(tensor->device->kind) == "parallel") {
      tensor = Tuple::Of(tensor).parts.front().get();
    }
    return std::clamp<int64_t>(tp_num_elements(tensor), 0, INT32_MAX);
  };
  if ((call.op->flags & TP_OP_VIEW) != 0) return 0;
  int64_t elements = size(call.results[0]);
  for (const TpTensor* input : std::span(call.inputs, call.num_inputs)) {
    if (input != nullptr) elements += size(input);
  }
  return elements;
}

bool GivesReplicas(const TpCall& call) {
  std::span inputs(call.inputs, call.num_inputs);
  // zeros_like and its kin read only the shape of their first input.
  if ((call.op->flags & TP_OP_CREATES) != 0 &&
      call.op->params[0]->kind == TP_OPERAND &&
      tp_num_elements(inputs[0]) != TP_UNKNOWN_DIM) {
    inputs = inputs.subspan(1);
  }
  return (call.op->flags & TP_OP_PURE) != 0 &&
         std::all_of(inputs.begin(), inputs.end(), [](const TpTensor* input) {
           return input == nullptr || Tuple::Of(input).replicated;
         });
}

void FanOut(Components& components, const TpContext* context,
            const TpCall* call) {
  const std::span inputs(call->inputs, call->num_inputs);
  const auto run = [&](size_t i, const TpContext* share) {
    std::vector<const TpTensor*> parts;
    parts.reserve(inputs.size());
    for (const TpTensor* input : inputs) {
      parts.push_back(input != nullptr ? Tuple::Of(input).parts[i].get()
                                       : nullptr);
    }
    tp::Tensor result;
    TpCall inner = *call;
    inner.struct_size = sizeof inner;
    inner.device = components[i];
    inner.inputs = parts.data();
    inner.results = result.out();
    Check(api->run(share, &inner));
    return result;
  };
  Tuple{components.Map(context, Work(*call), std::cref(run)),
        GivesReplicas(*call)}
      .Fill(call->results[0]);
}

std::string Indented(const std::string& text, size_t spaces) {
  std::string indented;
  for (size_t i = 0; i < text.size(); ++i) {
    indented += text[i];
    if (text[i] == '\n' && text[i + 1] != '\n') indented.append(spaces, ' ');
  }
  return indented;
}

class Parallel {
 public:
  explicit Parallel(TpDevice& device) : components_(device) {
    DLDataType dtype;
    for (size_t i = 0; api->dtype_at(i, &dtype); ++i) {
      const auto holds = [&](const TpDevice* component) {
        const std::span held(component->dtypes, component->num_dtypes);
        return held.empty() ||
               std::find(held.begin(), held.end(), dtype) != held.end();
      };
      if (std::all_of(device.components,
                      device.components + device.num_components, holds)) {
        dtypes_.push_back(dtype);
      }
    }
    if (dtypes_.empty()) {
      throw tp::Error(TP_INVALID_ARGUMENT, "the components share no dtype");
    }
    device.dtypes = dtypes_.data();
    device.num_dtypes = dtypes_.size();
  }

  void CopyToDevice(const TpContext* context, const void* host,
                    TpTensor* result) {
    Replicate(context, result, [&](size_t i, const TpContext* share) {
      tp::Tensor part;
      Check(api->from_host(share, components_[i], result->dtype,
                           {result->shape, static_cast<size_t>(result->rank)},
                           host, part.out()));
      return part;
    });
  }

  void CopyFromPeer(const TpContext* context, const TpTensor* source,
                    TpTensor* result) {
    Replicate(context, result, [&](size_t i, const TpContext* share) {
      return tp::Tensor(source).To(tp::Device(components_[i]), TP_COPY_ALWAYS,
                                   share);
    });
  }

  void CopyFromDevice(const TpContext* context, const TpTensor* tensor,
                      void* host) {
    const Tuple& tuple = Tuple::Of(tensor);
    if (!tuple.replicated) {
      throw tp::Error(TP_FAILED_PRECONDITION,
                      "the tensor is not replicated, so it has no one value; "
                      "use unpack or unshard");
    }
    Check(api->to_host(context, tuple.parts.front().get(), host,
                       tp_num_bytes(tensor)));
  }

  void Deallocate(void* payload) { delete static_cast<Tuple*>(payload); }

  void Summarize(const TpContext* context, const TpTensor* tensor,
                 TpSink sink) {
    std::string text;
    for (const tp::Tensor& part : Tuple::Of(tensor).parts) {
      const std::string label = std::string(part->device->name) + ": ";
      text += text.empty() ? "{" : ",\n ";
      text += label + Indented(part.ToString(TP_PRINT_SUMMARY, context),
                               1 + label.size());
    }
    sink.write(sink.state, (text + "}").c_str());
  }

  TpKernel FindKernel(const TpOp* op, DLDataType /*operands*/,
                      DLDataType /*result*/, void** state) {
    *state = &components_;
    if (std::string_view(op->name) == "all_reduce") return tp::Hook<&AllReduce>;
    if ((op->flags & TP_OP_COLLECTIVE) != 0 || op->num_results != 1) {
      return nullptr;
    }
    return tp::Hook<&FanOut>;
  }

  void Wait(const TpContext* context, const TpTensor* tensor) {
    components_.Map(context, 0, [&](size_t i, const TpContext* share) {
      Check(api->wait(
          share, components_[i],
          tensor != nullptr ? Tuple::Of(tensor).parts[i].get() : nullptr));
      return tp::Tensor();
    });
  }

  void Pack(const TpContext* /*context*/, const TpTensor* const* parts,
            TpTensor* result) {
    Tuple{std::vector<tp::Tensor>(parts, parts + components_.size())}.Fill(
        result);
  }

  void Unpack(const TpContext* /*context*/, const TpTensor* tensor,
              TpTensor** parts) {
    for (const tp::Tensor& part : Tuple::Of(tensor).parts) {
      *parts++ = api->retain(part.get());
    }
  }

 private:
  void Replicate(const TpContext* context, TpTensor* result,
                 const Components::Step& copy) {
    Tuple{components_.Map(context, tp_num_elements(result), copy), true}.Fill(
        result);
  }

  Components components_;
  std::vector<DLDataType> dtypes_;
};

}  // namespace
}  // namespace tensorplug::parallel

TpError* tp_plugin_entry(const TpRuntime* runtime, const TpPlugin** plugin) {
  return tp::Entry<tensorplug::parallel::Parallel>(
      runtime, plugin,
      {.kind = "parallel",
       .flags = TP_DEVICE_THREAD_SAFE | TP_DEVICE_FORK_SAFE,
       .min_components = 1,
       .max_components = tensorplug::parallel::kMaxComponents});
}
