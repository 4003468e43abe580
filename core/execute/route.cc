// The route of an op on its device: a view, a kernel, a compiled program of
// that one op, or a decomposition, whichever comes first and works.
//
// Each choice is made once. The device keeps its kernels by op and dtype, and
// its programs and what dry runs found by signature.

#include <absl/strings/strip.h>

#include "core/execute/activities.h"
#include "core/execute/convert.h"
#include "core/execute/dry_run.h"
#include "core/execute/executable.h"
#include "core/execute/execute.h"
#include "core/execute/kernel.h"
#include "core/execute/transfer.h"

namespace tensorplug {
namespace {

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
    CountAsRun(context, call, 1);
    return ConvertInputs(context, call);
  }
  CacheKey key;
  key.Add(kProgramKey);
  // `update` and `put` may touch little of a large tensor, so they overwrite it
  // if they can. `put` can fail and must then leave the tensor unchanged, so it
  // overwrites only on a device whose runs are atomic.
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

// Replaces with a dense copy each input that is laid out in another way, unless
// the op writes to it. Returns whether there was one.
StatusOr<bool> MakeInputsDense(const Context& context, Call& call) {
  bool copied = false;
  for (size_t i = call.op->def.writes ? 1 : 0; i < call.inputs.size(); ++i) {
    if (call.inputs[i] == nullptr || HasPlainLayout(call.input(i))) continue;
    TP_ASSIGN_OR_RETURN(call.converted.emplace_back(),
                        Duplicate(context, call.input(i)));
    call.inputs[i] = call.converted.back().get();
    if (i < 64) call.donated |= uint64_t{1} << i;
    copied = true;
  }
  return copied;
}

Status RunAsKernel(const Context& context, const Kernel& kernel, Call& call) {
  TP_RETURN_IF_ERROR(ConvertInputs(context, call));
  if (context.dry_run != nullptr) ++context.dry_run->kernels;
  Status status =
      call.kernel_declined ? Declined() : RunKernel(context, kernel, call);
  // A strided device that declines is offered dense inputs next. But when a
  // host device declines an op that has a decomposition, it wants that
  // decomposition.
  if (!IsDeclined(status) || !call.device->strided() ||
      (call.device->is_host() && call.op->decomposes())) [[likely]] {
    return status;
  }
  TP_ASSIGN_OR_RETURN(const bool copied, MakeInputsDense(context, call));
  return copied ? RunKernel(context, kernel, call) : status;
}

Status RunInParts(const Context& context, const Decomposition& way,
                  Call& call) {
  const auto describe = [&] {
    return DetourActivity(RanAs::kDecomposition, context, call);
  };
  return Measure(context, describe, [&](const Context& inner) {
    TP_RETURN_IF_ERROR(ConvertInputs(inner, call));
    return DecomposeBy(way, inner, call, BindAndExecute);
  });
}

Status RunDecomposed(const Context& context, Call& call) {
  // A host device has a kernel for every part, so it needs no dry run.
  if (call.device->is_host() && call.op->decomposes()) {
    const OpDef& def = call.op->def;
    Status status =
        RunInParts(context, {def.decompose, def.decompose_all}, call);
    if (!IsDeclined(status)) return status;
  }
  // If only some parts fell back, one op would cost several trips to the host.
  const StatusOr<Choice> choice = ChooseDecomposition(context, call);
  if (context.dry_run == nullptr) {
    return choice.ok() ? RunInParts(context, choice->way, call) : Declined();
  }
  if (choice.ok()) CountAsRun(context, call, choice->kernels);
  return choice.status();
}

}  // namespace

Status RunOnDevice(const Context& context, Call& call) {
  Device& device = *call.device;
  const OpDef& def = call.op->def;
  if (device.dtypes != nullptr && !CanHoldInputs(call)) return Declined();
  if (context.dry_run != nullptr &&
      (context.dry_run->falls_back || LeadsBack(context, call))) {
    return Declined();
  }
  if (def.view != nullptr && device.strided()) {
    return RunAsView(context, call);
  }
  if (device.flat() && (def.traits & TP_TRAIT_RESHAPES) != 0) {
    TP_RETURN_IF_ERROR(ConvertInputs(context, call));
    return call.SetResult(call.input(0).View(call.shape()));
  }
  TP_ASSIGN_OR_RETURN(const Kernel kernel, KernelFor(call));
  if (kernel.run != nullptr) {
    Status status = RunAsKernel(context, kernel, call);
    if (!IsDeclined(status)) return status;
  }
  // A host device has a kernel for every part, so it needs no program.
  if (device.compiles() && !device.is_host() && !def.writes) {
    Status status = RunAsProgram(context, call);
    if (!IsDeclined(status)) return status;
  }
  return RunDecomposed(context, call);
}

}  // namespace tensorplug
