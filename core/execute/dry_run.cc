#include "core/execute/dry_run.h"

#include "core/execute/convert.h"
#include "core/execute/execute.h"

namespace tensorplug {
namespace {

enum Question : uint8_t { kStays, kWhichDecomposition, kWhatIsMissing };

CacheKey KeyFor(Question question, const Context& context, const Call& call) {
  CacheKey key;
  key.Add(kDryRunKey);
  key.Add(question);
  AddSignature(call, key);
  // Converting an input, or making it dense, takes a kernel too.
  for (const TpTensor* input : call.inputs) {
    if (input == nullptr) continue;
    key.Add(input->device == call.device ? input->dtype : DLDataType{});
    key.Add(call.device->strided() ? Tensor::From(input)->steps() : Ints());
  }
  for (const Detour* d = context.detour; d != nullptr; d = d->outer) {
    key.Add(static_cast<int64_t>(Op::From(d->op).index));
    key.Add(d->operands);
    key.Add(d->result);
  }
  return key;
}

// Whether a dry run of `route` on a copy of the call ends with no fallback. An
// error that may not happen again is returned, so that no answer is cached.
template <typename Route>
StatusOr<bool> AvoidsFallback(const Context& context, const Call& call,
                              DryRun& found, Route route) {
  Context dry(&context);
  dry.dry_run = &found;
  Call copy(call);
  const Status status = route(dry, copy);
  // A dtype that the device lacks is a lasting answer, and not such an error.
  if (!found.falls_back && !absl::IsUnimplemented(status)) {
    TP_RETURN_IF_ERROR(UnlessDeclined(status));
  }
  return status.ok() && !found.falls_back;
}

StatusOr<bool> DecomposesOnDevice(const Decomposition& way,
                                  const Context& context, const Call& call,
                                  DryRun& found) {
  return AvoidsFallback(context, call, found,
                        [&](const Context& dry, Call& copy) {
                          TP_RETURN_IF_ERROR(ConvertInputs(dry, copy));
                          return DecomposeBy(way, dry, copy, BindAndExecute);
                        });
}

StatusOr<std::shared_ptr<Choice>> Cheapest(const Context& context,
                                           const Call& call) {
  std::shared_ptr<Choice> best;
  Status failure;
  for (const Decomposition& way : DecompositionsOf(context, call)) {
    DryRun found;
    const StatusOr<bool> stays_on_device =
        DecomposesOnDevice(way, context, call, found);
    failure.Update(stays_on_device.status());
    if (stays_on_device.value_or(false) &&
        (!best || found.kernels < best->kernels)) {
      best = std::make_shared<Choice>(Choice{way, found.kernels});
    }
  }
  if (!best && !failure.ok()) return failure;
  return best;
}

// The kernels that the device lacks to run the call as primitives. Null if no
// decomposition leads down to primitives.
StatusOr<std::shared_ptr<MissingKernels>> MissingPrimitives(
    const Context& context, const Call& call) {
  for (const Decomposition& way : DecompositionsOf(context, call)) {
    if (way.is_alternative) continue;
    auto missing = std::make_shared<MissingKernels>();
    DryRun found = {.missing = missing.get()};
    TP_ASSIGN_OR_RETURN(const bool stays_on_device,
                        DecomposesOnDevice(way, context, call, found));
    if (stays_on_device && !missing->empty()) return missing;
  }
  return nullptr;
}

}  // namespace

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

bool StaysOnDevice(const Context& context, const Call& call) {
  const auto stays = call.device->routes().Get<bool>(
      KeyFor(kStays, context, call), [&]() -> StatusOr<std::shared_ptr<bool>> {
        DryRun found;
        TP_ASSIGN_OR_RETURN(const bool stays_on_device,
                            AvoidsFallback(context, call, found, RunOnDevice));
        return std::make_shared<bool>(stays_on_device);
      });
  return stays.ok() && **stays;
}

StatusOr<Choice> ChooseDecomposition(const Context& context, const Call& call) {
  TP_ASSIGN_OR_RETURN(const std::shared_ptr<Choice> choice,
                      call.device->routes().Get<Choice>(
                          KeyFor(kWhichDecomposition, context, call),
                          [&] { return Cheapest(context, call); }));
  if (choice == nullptr) return Declined();
  return *choice;
}

MissingKernels KernelsMissingFor(const Context& context, const Call& call) {
  MissingKernels own = {
      {call.op, call.operands, call.dtype(), !call.MayBeOffered()}};
  if (!CanHoldInputs(call)) return own;
  Context plain(&context);
  plain.detour = nullptr;
  Call typed(call);
  ReplaceInputsWithSlots(typed);
  const auto missing = call.device->routes().Get<MissingKernels>(
      KeyFor(kWhatIsMissing, plain, typed),
      [&] { return MissingPrimitives(plain, typed); });
  return missing.ok() && *missing != nullptr ? **missing : own;
}

void CountAsRun(const Context& context, Call& call, int64_t kernels) {
  context.dry_run->kernels += kernels;
  for (Result& result : call.results) result.tensor = result.Slot();
}

Status ListMissingKernels(const Context& context, Call& call) {
  if (CanHoldInputs(call)) TP_RETURN_IF_ERROR(ConvertInputs(context, call));
  MissingKernels& all = *context.dry_run->missing;
  for (const MissingKernel& kernel : KernelsMissingFor(context, call)) {
    const auto is_same = [&](const MissingKernel& known) {
      return known.op == kernel.op && known.operands == kernel.operands &&
             known.result == kernel.result;
    };
    if (std::ranges::none_of(all, is_same)) all.push_back(kernel);
  }
  CountAsRun(context, call, 1);
  return OkStatus();
}

}  // namespace tensorplug
