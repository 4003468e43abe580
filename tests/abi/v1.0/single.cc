// A device as an author of 1.0 wrote it in C++: a composite of one component,
// to which it passes every op and program.

#include <memory>
#include <tensorplug/plugin.hpp>
#include <vector>

namespace {

const TpTensor* PartOf(const TpTensor* tensor) {
  return tensor ? static_cast<const TpTensor*>(tensor->payload) : nullptr;
}

void Fill(TpTensor* slot, tp::Tensor part) {
  for (int32_t i = 0; i < slot->rank; ++i) {
    if (slot->shape[i] == TP_UNKNOWN_DIM) slot->shape[i] = part->shape[i];
  }
  slot->payload = part.release();
}

// Has `run` make the call on the component, and fills its slots.
template <typename Run>
void OnParts(const TpCall& call, Run run) {
  std::vector<const TpTensor*> inputs(call.num_inputs);
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = PartOf(call.inputs[i]);
  std::vector<tp::Tensor> results(call.num_results);
  TpCall inner = {.struct_size = sizeof inner,
                  .op = call.op,
                  .device = call.results[0]->device->components[0],
                  .inputs = inputs.data(),
                  .num_inputs = inputs.size(),
                  .attrs = call.attrs,
                  .num_attrs = call.num_attrs,
                  .results = tp::Out(results),
                  .num_results = results.size()};
  tp::Check(run(inner));
  for (size_t i = 0; i < results.size(); ++i) Fill(call.results[i], results[i]);
}

struct Piece {
  ~Piece() { tp::api->function_free(function); }

  void Run(const TpContext* context, const TpCall* call) const {
    OnParts(*call, [&](const TpCall& inner) {
      return tp::api->function_call(context, function,
                                    {inner.inputs, inner.num_inputs},
                                    inner.results, inner.num_results);
    });
  }

  void Text(const TpContext* context, TpSink sink) const {
    tp::Check(tp::api->function_text(context, function, TP_STAGE_OPTIMIZED,
                                     TP_FORMAT_TEXT, sink));
  }

  TpFunction* function = nullptr;
};

class Single {
 public:
  explicit Single(TpDevice& device) : component_(device.components[0]) {}

  void CopyToDevice(const TpContext* context, const void* host,
                    TpTensor* result) {
    tp::Tensor part;
    tp::Check(tp::api->from_host(context, component_, result->dtype,
                                 tp::TypeOf(*result).shape, host, part.out()));
    Fill(result, part);
  }

  void CopyFromDevice(const TpContext* context, const TpTensor* tensor,
                      void* host) {
    tp::Check(
        tp::api->to_host(context, PartOf(tensor), host, tp_num_bytes(tensor)));
  }

  void Deallocate(void* payload) {
    tp::api->release(static_cast<TpTensor*>(payload));
  }

  void Wait(const TpContext* context, const TpTensor* tensor) {
    tp::Check(tp::api->wait(context, component_, PartOf(tensor)));
  }

  void Pack(const TpContext*, const TpTensor* const* parts, TpTensor* result) {
    Fill(result, tp::Tensor(parts[0]));
  }

  void Unpack(const TpContext*, const TpTensor* tensor, TpTensor** parts) {
    parts[0] = tp::api->retain(PartOf(tensor));
  }

  TpKernel FindKernel(const TpOp*, DLDataType, DLDataType, void**) {
    return tp::Hook<&Single::Forward>;
  }

  void Supports(const TpCall*) {}

  void Compile(const TpContext*, const TpProgram* program,
               TpExecutable* result) {
    auto piece = std::make_unique<Piece>();
    tp::Check(tp::api->function_of(program, component_, &piece->function));
    tp::Install(std::move(piece), result);
  }

 private:
  void Forward(const TpContext* context, const TpCall* call) {
    OnParts(*call,
            [&](const TpCall& inner) { return tp::api->run(context, &inner); });
  }

  TpDevice* component_;
};

}  // namespace

TpError* tp_plugin_entry(const TpRuntime* runtime, const TpPlugin** plugin) {
  return tp::Entry<Single>(
      runtime, plugin,
      {.kind = "single",
       .flags = TP_DEVICE_THREAD_SAFE | TP_DEVICE_FORK_SAFE,
       .min_components = 1,
       .max_components = 1});
}
