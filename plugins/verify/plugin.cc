// A device that runs everything on its component and on the reference, and
// stops at the first difference.
//
//   verify(acme)
//   verify(acme, on_cpu=matmul+nn.softmax)   those ops run on the CPU instead
//
// It has a kernel for an op, or compiles it, just where its component does. So
// the runtime decomposes the rest as it would for the component, and each part
// comes through here.

#include "tensorplug/plugin.hpp"

#include <algorithm>
#include <array>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "plugins/verify/component.h"
#include "plugins/verify/options.h"
#include "plugins/verify/program.h"
#include "support/device_facts.h"

namespace tp::verify {
namespace {

constexpr std::array<const char*, 2> kOptions = {"on_cpu", nullptr};

Value* ValueOf(const TpTensor* tensor) {
  return tensor != nullptr ? static_cast<Value*>(tensor->payload) : nullptr;
}

std::vector<Value*> InputsOf(const TpCall& call) {
  std::vector<Value*> inputs(call.num_inputs);
  std::transform(call.inputs, call.inputs + call.num_inputs, inputs.begin(),
                 ValueOf);
  return inputs;
}

void Fill(TpTensor* slot, Value value) {
  for (int32_t axis = 0; axis < slot->rank; ++axis) {
    if (slot->shape[axis] == TP_UNKNOWN_DIM) {
      slot->shape[axis] = value.host.shape[axis];
    }
  }
  slot->payload = new Value(std::move(value));
}

void Fill(const TpCall& call, std::vector<Value> results) {
  for (size_t i = 0; i < results.size(); ++i) {
    Fill(call.results[i], std::move(results[i]));
  }
}

struct Compiled {
  void Run(const TpContext* context, const TpCall* call) const {
    const ContextScope scope(context);
    program.Run(InputsOf(*call), [&](std::vector<Value> results) {
      Fill(*call, std::move(results));
    });
  }
  void Text(const TpContext* context, TpSink sink) const {
    const ContextScope scope(context);
    program.WriteDeviceText(sink);
  }

  Program program;
};

// Every hook reads its results, so none returns before its work is done.
class Verifier {
 public:
  explicit Verifier(TpDevice& device)
      : component_(device),
        inner_(device.components[0]),
        on_cpu_(OpsNamed(device.options[0])),
        hooks_(*device.hooks) {
    if (support::IsComposite(*inner_) || inner_->hooks->shard != nullptr) {
      throw Error(TP_INVALID_ARGUMENT,
                  "it takes a device that is neither composite nor sharded; "
                  "put it inside, as "
                  "in parallel(verify(acme), verify(acme:1))");
    }
    Reference();
    Cpu();
    device.dtypes = inner_->dtypes;
    device.num_dtypes = inner_->num_dtypes;
    // The runtime passes on the flags of its arithmetic.
    device.flags |=
        inner_->flags & (TP_DEVICE_INT32_INDICES | TP_DEVICE_FORK_SAFE);
    if (inner_->hooks->supports == nullptr ||
        inner_->hooks->compile == nullptr) {
      hooks_.supports = nullptr;
      hooks_.compile = nullptr;
    }
    if (inner_->hooks->summarize == nullptr) hooks_.summarize = nullptr;
    device.hooks = &hooks_;
  }

  void CopyToDevice(const TpContext* context, const void* host,
                    TpTensor* result) const {
    const ContextScope scope(context);
    Tensor copy;
    Check(api->from_host(context, inner_, result->dtype, TypeOf(*result).shape,
                         host, copy.out()));
    Array array = {result->dtype,
                   {result->shape, result->shape + result->rank}};
    if (host != nullptr) {
      array.bytes.assign(static_cast<const char*>(host), tp_num_bytes(result));
    }
    Fill(result, component_.Uploaded(std::move(copy), std::move(array)));
  }

  void CopyFromDevice(const TpContext* context, const TpTensor* tensor,
                      void* host) const {
    const ContextScope scope(context);
    component_.ExpectIntact(*ValueOf(tensor));
    std::ranges::copy(ValueOf(tensor)->host.bytes, static_cast<char*>(host));
  }

  void Deallocate(void* payload) const { delete static_cast<Value*>(payload); }

  void Summarize(const TpContext* context, const TpTensor* tensor,
                 TpSink sink) const {
    Check(api->print(context, ValueOf(tensor)->tensor.get(), TP_PRINT_SUMMARY,
                     sink));
  }

  void Memory(TpMemory* memory) const {
    TpMemory figures = {.struct_size = sizeof figures};
    Check(api->device_memory(inner_, &figures));
    memory->in_use = figures.in_use;
    memory->cached = figures.cached;
    memory->limit = figures.limit;
  }

  TpKernel FindKernel(const TpOp* op, DLDataType operands, DLDataType result,
                      void**) const {
    if ((op->flags & TP_OP_PURE) == 0) return nullptr;
    bool has = on_cpu_.contains(op) || IsWriteInPlace(op);
    if (!has) Check(api->device_has_kernel(inner_, op, operands, result, &has));
    return has ? TpKernel{Hook<&Verifier::Compute>} : nullptr;
  }

  void Supports(const TpCall* call) const {
    // If it were declined, its parts might be compiled instead.
    bool takes = on_cpu_.contains(call->op);
    if (!takes) Check(api->device_supports(inner_, call, &takes));
    if (!takes) throw Error(TP_DECLINED, "its component does not compile it");
  }

  void Compile(const TpContext*, const TpProgram* program,
               TpExecutable* result) const {
    Install(std::make_unique<Compiled>(Program(component_, *program, on_cpu_)),
            result);
  }

 private:
  // A strided component has a kernel for `assign`, where this device is asked
  // for `update`.
  bool IsWriteInPlace(const TpOp* op) const {
    return op == update_.get() && (inner_->flags & TP_DEVICE_STRIDED) != 0;
  }

  bool Compute(const TpContext* context, const TpCall* call) const {
    const ContextScope scope(context);
    Step step = {call->op, {call->attrs, call->num_attrs}};
    for (const TpTensor* slot : std::span(call->results, call->num_results)) {
      step.dtypes.push_back(slot->dtype);
    }
    const auto run = [&](const TpCall& inner) {
      bool done = true;
      Check(IsWriteInPlace(inner.op) ? api->run(context, &inner)
                                     : api->run_kernel(context, &inner, &done));
      return done;
    };
    const std::vector<Value*> inputs = InputsOf(*call);
    const std::vector<Value*> donated = Donated(inputs, call->donated);
    std::vector<Value> results =
        on_cpu_.contains(call->op)
            ? component_.RunOnCpu(step, inputs)
            : component_.Run(step, inputs, call->donated, run);
    if (results.empty()) return false;
    component_.RestoringOnFailure(donated,
                                  [&] { Fill(*call, std::move(results)); });
    return true;
  }

  const Component component_;
  TpDevice* const inner_;
  const Ops on_cpu_;
  const Op update_{"update"};
  TpHooks hooks_;
};

}  // namespace
}  // namespace tp::verify

TpError* tp_plugin_entry(const TpRuntime* runtime, const TpPlugin** plugin) {
  // The runtime holds the component to its own flags, and guards its views.
  return tp::Entry<tp::verify::Verifier>(
      runtime, plugin,
      {.kind = "verify",
       .flags = TP_DEVICE_THREAD_SAFE | TP_DEVICE_NO_SUB_BUFFERS,
       .options = tp::verify::kOptions.data(),
       .min_components = 1,
       .max_components = 1});
}
