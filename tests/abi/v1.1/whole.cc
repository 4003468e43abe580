// A device as an author of 1.1 wrote it in C++. It shows whole tensors over a
// mesh, in the simplest way: each component holds all of each tensor.

#include <algorithm>
#include <memory>
#include <tensorplug/plugin.hpp>
#include <vector>

namespace {

struct Payload {
  tp::Tensor part;    // Replicated on the mesh.
  int64_t axis = -1;  // Along which `unpack` cuts it, if any.
};

const TpTensor* PartOf(const TpTensor* tensor) {
  return tensor ? static_cast<Payload*>(tensor->payload)->part.get() : nullptr;
}

void Fill(TpTensor* slot, const tp::Tensor& part, int64_t axis = -1) {
  std::ranges::copy(part.shape(), slot->shape);
  slot->payload = new Payload{part, axis};
}

// Has `run` make the call on the mesh, and fills its slots.
template <typename Run>
void OnMesh(const TpCall& call, Run run) {
  std::vector<const TpTensor*> inputs(call.num_inputs);
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = PartOf(call.inputs[i]);
  std::vector<tp::Tensor> results(call.num_results);
  TpCall inner = call;
  inner.struct_size = sizeof inner;
  inner.device = call.results[0]->device->components[0];
  inner.inputs = inputs.data();
  inner.results = tp::Out(results);
  inner.donated = 0;
  tp::Check(run(inner));
  for (size_t i = 0; i < results.size(); ++i) Fill(call.results[i], results[i]);
}

bool IsCollective(const TpOp& op) { return (op.flags & TP_OP_COLLECTIVE) != 0; }

struct Piece {
  ~Piece() { tp::api->function_free(function); }

  void Run(const TpContext* context, const TpCall* call) const {
    OnMesh(*call, [&](const TpCall& inner) {
      return tp::api->function_call(context, function,
                                    {inner.inputs, inner.num_inputs},
                                    inner.results, inner.num_results);
    });
  }

  void Plan(const TpContext*, const TpCall* call) {
    for (size_t i = 0; i < call->num_results; ++i) {
      call->results[i]->payload = new Payload;
    }
    is_planned = true;
  }

  void Text(const TpContext*, TpSink sink) const {
    sink.write(sink.state, is_planned ? "all is replicated" : "no plan");
  }

  TpFunction* function = nullptr;
  bool is_planned = false;
};

class Whole {
 public:
  explicit Whole(TpDevice& device) : mesh_(device.components[0]) {}

  void CopyToDevice(const TpContext* context, const void* host,
                    TpTensor* result) {
    tp::Tensor part;
    tp::Check(tp::api->from_host(context, mesh_, result->dtype,
                                 tp::TypeOf(*result).shape, host, part.out()));
    Fill(result, part);
  }

  void CopyFromDevice(const TpContext* context, const TpTensor* tensor,
                      void* host) {
    tp::Check(
        tp::api->to_host(context, PartOf(tensor), host, tp_num_bytes(tensor)));
  }

  void Deallocate(void* payload) { delete static_cast<Payload*>(payload); }

  void Shard(const TpContext* context, const TpTensor* source, int64_t axis,
             int64_t /*level*/, TpTensor* result) {
    tp::Tensor whole;
    if (source->varies != 0) {
      tp::Check(tp::api->unshard(context, source, axis, whole.out()));
    } else {
      whole = tp::Tensor(source);
    }
    Fill(result, whole.To(tp::Device(mesh_), TP_COPY_ALWAYS, context), axis);
  }

  void Unpack(const TpContext* context, const TpTensor* tensor,
              TpTensor** parts) {
    const auto& [part, axis] = *static_cast<Payload*>(tensor->payload);
    if (axis >= 0) {
      tp::Check(tp::api->shard(context, part.get(), mesh_, axis, parts));
    } else {
      parts[0] = tp::api->retain(part.get());
    }
  }

  TpKernel FindKernel(const TpOp* op, DLDataType, DLDataType, void**) {
    return IsCollective(*op) ? nullptr : TpKernel{tp::Hook<&Whole::Forward>};
  }

  bool Supports(const TpCall* call) { return !IsCollective(*call->op); }

  void Compile(const TpContext*, const TpProgram* program,
               TpExecutable* result) {
    auto piece = std::make_unique<Piece>();
    tp::Check(tp::api->function_of(program, mesh_, &piece->function));
    tp::Install(std::move(piece), result);
  }

 private:
  void Forward(const TpContext* context, const TpCall* call) {
    OnMesh(*call,
           [&](const TpCall& inner) { return tp::api->run(context, &inner); });
  }

  TpDevice* mesh_;
};

}  // namespace

TpError* tp_plugin_entry(const TpRuntime* runtime, const TpPlugin** plugin) {
  return tp::Entry<Whole>(runtime, plugin,
                          {.kind = "whole",
                           .flags = TP_DEVICE_FORK_SAFE,
                           .min_components = 1,
                           .max_components = 1});
}
