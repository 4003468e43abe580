// The route of an op on its device: a view, a kernel, a compiled program of
// that one op, or a decomposition, whichever comes first and works.
//
// Each choice is made once. The device keeps its kernels by op and dtype, and
// its programs and what dry runs found by signature.

#include <absl/strings/strip.h>

#include "core/base/profile.h"
#include "core/execute/convert.h"
#include "core/execute/executable.h"
#include "core/execute/execute.h"
#include "core/execute/kernel.h"
#include "core/ops/expr.h"

namespace tensorplug {
namespace {

// Adds all that a kernel would see of the call, except for the elements.
void AddSignature(const Call& call, CacheKey& key) {
  key.Add(static_cast<int64_t>(call.op->index));
  key.Add(call.operands);
  key.Add(call.dtype());
  key.Add(call.varies);
  for (const TpAttr& attr : call.attrs) key.Add(attr);
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    key.Add(call.inputs[i] != nullptr);
    if (call.inputs[i] == nullptr) continue;
    key.Add(WantedDtype(call, i));
    key.Add(call.input(i).dims());
  }
}

// Whether `route` gets through the call without a fallback. A dry run finds
// that out, on a copy of the call.
bool PassesDryRun(Runner route, const Context& context, const Call& call) {
  CacheKey key;
  key.Add(kDryRunKey);
  key.Add(reinterpret_cast<intptr_t>(route));
  AddSignature(call, key);
  // Converting an input, or making it dense, takes a kernel too.
  for (const TpTensor* input : call.inputs) {
    if (input == nullptr) continue;
    key.Add(input->device == call.device ? input->dtype : DLDataType{});
    key.Add(call.device->strided() ? Tensor::From(input)->steps() : Ints());
  }
  const auto works = call.device->routes().Get<bool>(
      key, [&]() -> StatusOr<std::shared_ptr<bool>> {
        DryRun found;
        Context dry(&context);
        dry.dry_run = &found;
        Call copy(call);
        const Status status = route(dry, copy);
        // A dtype stays missing, but another error may not happen again.
        if (!found.falls_back && !absl::IsUnimplemented(status)) {
          TP_RETURN_IF_ERROR(UnlessDeclined(status));
        }
        return std::make_shared<bool>(status.ok());
      });
  return works.ok() && **works;
}

Status RunAsView(const Context& context, Call& call) {
  TP_RETURN_IF_ERROR(ConvertInputs(context, call));
  StatusOr<TensorRef> view = call.op->def.view(call);
  if (!IsDeclined(view.status())) return call.SetResult(std::move(view));
  TP_ASSIGN_OR_RETURN(const TensorRef dense,
                      Compute<"copy">(context, *call.device, {call.inputs[0]}));
  return call.SetResult(dense->View(call.shape()));
}

// Null if the device declines. If `overwrites`, the result replaces input 0.
StatusOr<std::shared_ptr<Executable>> CompileOneOp(const Context& context,
                                                   const Call& call,
                                                   bool overwrites) {
  Graph graph;
  ValueIds inputs(call.inputs.size(), TP_NO_VALUE);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (call.inputs[i] == nullptr) continue;
    inputs[i] = graph.Add({Value::kInput, WantedType(call, i)});
    graph.inputs.push_back(inputs[i]);
  }
  graph.Add(call, std::move(inputs),
            std::make_shared<std::string>(call.op->name));
  for (size_t i = 0; i < call.results.size(); ++i) {
    graph.outputs.push_back(graph.nodes[0].result + static_cast<ValueId>(i));
  }
  graph.replaces.assign(graph.outputs.size(), TP_NO_VALUE);
  if (overwrites) graph.replaces[0] = 0;
  auto program = std::make_shared<Executable>(*call.device, std::move(graph));
  Status status = Supports(call);
  if (status.ok()) status = program->Compile(context);
  TP_RETURN_IF_ERROR(UnlessDeclined(status));
  return status.ok() ? program : nullptr;
}

// The device's message starts with the op's name, which the caller adds again.
Status WithoutOrigin(const Call& call, const Status& status) {
  const std::string origin = std::string(call.op->name) + ": ";
  return {status.code(), absl::StripPrefix(status.message(), origin)};
}

Status RunAsProgram(const Context& context, Call& call) {
  if (context.dry_run != nullptr) {
    TP_RETURN_IF_ERROR(Supports(call));
    for (Result& result : call.results) result.tensor = result.Slot();
    return ConvertInputs(context, call);
  }
  CacheKey key;
  key.Add(kProgramKey);
  // These ops may touch little of a large tensor. Only `put` can fail, and must
  // then leave that as it was.
  const bool is_atomic = (call.device->flags & TP_DEVICE_ATOMIC_RUNS) != 0;
  const bool overwrites =
      (Is<"update">(call) || (Is<"put">(call) && is_atomic)) &&
      call.MayOverwrite(0);
  key.Add(overwrites);
  AddSignature(call, key);
  const auto program = call.device->routes().Get<Executable>(
      key, [&] { return CompileOneOp(context, call, overwrites); });
  if (!program.ok()) return WithoutOrigin(call, program.status());
  if (*program == nullptr) return Declined();

  TP_RETURN_IF_ERROR(ConvertInputs(context, call));
  absl::InlinedVector<const TpTensor*, 4> args;
  for (const TpTensor* input : call.inputs) {
    if (input != nullptr) args.push_back(input);
  }
  absl::InlinedVector<TensorRef, 4> results(call.results.size());
  const Status status = (*program)->Run(context, args, results);
  if (!status.ok()) return WithoutOrigin(call, status);
  for (size_t i = 0; i < results.size(); ++i) {
    call.results[i].tensor = std::move(results[i]);
  }
  return OkStatus();
}

Status RunInParts(const Context& context, Call& call) {
  TP_RETURN_IF_ERROR(ConvertInputs(context, call));
  return Decompose(context, call, BindAndExecute);
}

}  // namespace

Status RunOnDevice(const Context& context, Call& call) {
  Device& device = *call.device;
  const OpDef& def = call.op->def;
  if (device.dtypes != nullptr && !CanHoldInputs(call)) return Declined();
  if (def.view != nullptr && device.strided()) {
    return RunAsView(context, call);
  }
  if (device.flat() && (def.traits & TP_TRAIT_RESHAPES) != 0) {
    TP_RETURN_IF_ERROR(ConvertInputs(context, call));
    return call.SetResult(call.input(0).View(call.shape()));
  }
  TP_ASSIGN_OR_RETURN(const Kernel kernel, KernelFor(call));
  if (kernel.run != nullptr && !call.kernel_declined) {
    TP_RETURN_IF_ERROR(ConvertInputs(context, call));
    Status status = RunKernel(context, kernel, call);
    if (!IsDeclined(status)) return status;
  }
  // A host device has a kernel for every part, so it needs neither a program
  // nor a dry run.
  if (device.compiles() && !device.is_host() && !def.writes) {
    Status status = RunAsProgram(context, call);
    if (!IsDeclined(status)) return status;
  }
  // If only some parts fell back, one op would cost several trips to the host.
  if (!call.op->decomposes() ||
      !(device.is_host() || context.dry_run != nullptr ||
        PassesDryRun(RunInParts, context, call))) {
    return Declined();
  }
  const Span span("decomposition", call.op->name, device);
  return RunInParts(context, call);
}

MissingKernels KernelsMissingFor(const Context& /*context*/, const Call& call) {
  return {{call.op, call.operands, call.dtype()}};
}

bool StaysOnDevice(const Context& context, const Call& call) {
  return PassesDryRun(RunOnDevice, context, call);
}

}  // namespace tensorplug
