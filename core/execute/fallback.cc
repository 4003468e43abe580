// Running on the CPU an op that its device cannot, and counting that.

#include <absl/strings/str_join.h>

#include <cstdio>

#include "core/base/global_lock.h"
#include "core/device/registry.h"
#include "core/execute/activities.h"
#include "core/execute/dry_run.h"
#include "core/execute/execute.h"
#include "core/execute/indirect.h"
#include "core/execute/transfer.h"

namespace tensorplug {
namespace {

using Count = std::atomic<int64_t>;

// Guarded by Table::kRecords. A count outlives its device.
auto* const counts =
    new std::map<FallbackCounts::key_type, std::shared_ptr<Count>>;
TpSink warning_sink{};

std::string Dtypes(DLDataType operands, DLDataType result) {
  if (operands == result) return DtypeName(result);
  return fmt::format("{} to {}", DtypeName(operands), DtypeName(result));
}

std::string Dtypes(const Call& call) {
  return Dtypes(call.operands, call.dtype());
}

// As "a, b and c".
std::string InWords(const std::vector<std::string>& items) {
  if (items.size() == 1) return items[0];
  return absl::StrJoin(items.begin(), items.end() - 1, ", ") + " and " +
         items.back();
}

// The end of a fallback's message. It is empty if all that would help is a
// kernel for the op itself.
std::string WayOut(const Context& context, const Call& call) {
  const MissingKernels missing = KernelsMissingFor(context, call);
  if (std::ranges::any_of(missing, &MissingKernel::lacks_index_flag)) {
    return "; without int64, a device gets ops with indices only if it has "
           "TP_DEVICE_INT32_INDICES";
  }
  if (missing.size() == 1 && missing[0].op == call.op) return "";
  std::map<std::string, std::vector<std::string>> by_dtype;
  for (const auto& [op, operands, result, lacks_index_flag] : missing) {
    const bool casts =
        op == &BuiltIn<"astype">() || op == &BuiltIn<"bitcast">();
    by_dtype[Dtypes(operands, casts ? result : operands)].emplace_back(
        op->name);
  }
  if (missing.size() == 1) {
    return fmt::format(
        "; it runs on the device once there is a kernel for {} of {}",
        missing[0].op->name, by_dtype.begin()->first);
  }
  std::vector<std::string> groups;
  for (auto& [dtype, ops] : by_dtype) {
    std::ranges::sort(ops);
    groups.push_back(dtype + " kernels for " + InWords(ops));
  }
  return "; it runs on the device once there are " +
         absl::StrJoin(groups, ", and ");
}

// A tensor on the host with the shape and dtype of `like`. It stands in for an
// input whose elements are not read, and so need not be moved.
StatusOr<TensorRef> OfSameType(const Context& context, Device& host,
                               const Tensor& like) {
  TP_RETURN_IF_ERROR(CheckOneShape(like));
  TP_ASSIGN_OR_RETURN(
      const TensorRef one,
      Compute<"empty">(context, host, {}, {Ints(), like.dtype}));
  return Compute<"broadcast_to">(context, host, {one.get()}, {like.dims()});
}

Status NoKernel(const Call& call, TpCode code, std::string_view more = "") {
  return Fail(code, "no kernel for {}{}", Dtypes(call), more);
}

}  // namespace

void CountFallback(const Call& call) {
  CacheKey key;
  key.Add(kFallbackCountKey);
  key.Add(static_cast<int64_t>(call.op->index));
  const auto count = call.device->routes().Get<Count>(key, [&] {
    const auto lock = Lock(Table::kRecords);
    auto& known = (*counts)[{call.op->name, call.device->name}];
    return known ? known : known = std::make_shared<Count>();
  });
  if (++**count > 1) return;
  auto lock = Lock(Table::kRecords);
  const TpSink sink = warning_sink;
  lock.unlock();
  const Context context(static_cast<const TpContext*>(nullptr));
  const std::string warning = fmt::format(
      "{} on {} falls back to the CPU: no kernel for {}{}", call.op->name,
      call.device->name, Dtypes(call), WayOut(context, call));
  if (sink.write != nullptr) {
    sink.write(sink.state, warning.c_str());
  } else {
    std::fprintf(stderr, "tensorplug: %s\n", warning.c_str());
  }
}

Status CheckMayFallBack(const Context& context, const Call& call) {
  const Device& device = *call.device;
  if (context.dry_run != nullptr) context.dry_run->falls_back = true;
  if (device.is_host() ||
      (device.composite() && (call.op->flags & TP_OP_COLLECTIVE) != 0)) {
    return NoKernel(call, TP_UNIMPLEMENTED);
  }
  if (context.dry_run != nullptr) return NoKernel(call, TP_FAILED_PRECONDITION);
  if (context.fallback != TP_FALLBACK_FORBID) return OkStatus();
  return NoKernel(
      call, TP_FAILED_PRECONDITION,
      ", and falling back to the CPU is forbidden" + WayOut(context, call));
}

Status RunOnHost(const Context& context, Call& call) {
  Call there(call);
  TP_ASSIGN_OR_RETURN(there.device, HostDevice());
  if (there.device == call.device) return NoKernel(call, TP_UNIMPLEMENTED);
  if (Status status = RunOnRanges(context, call); !IsDeclined(status)) {
    return status;
  }
  for (size_t i = 0; i < there.inputs.size(); ++i) {
    if (there.inputs[i] == nullptr) continue;
    Tensor& input = there.input(i);
    TP_ASSIGN_OR_RETURN(there.converted.emplace_back(),
                        call.op->GivesOnlyShape(i) && !input.is_scalar()
                            ? OfSameType(context, *there.device, input)
                            : OnHost(context, input));
    there.inputs[i] = there.converted.back().get();
  }
  // The call is bound again for the host, whose indices are int64. The host's
  // rules may also rewrite the op in a way that avoids converting a large
  // input.
  Call rebound(*call.op, there.device, there.inputs, call.attrs);
  if (call.narrow_indices) {
    TP_RETURN_IF_ERROR(BindAndExecute(context, rebound));
    return call.SetResults(rebound.TakeResults());
  }
  if (call.results.size() == 1 && rebound.Bind().ok() &&
      rebound.rewrite != nullptr && rebound.dtype() == call.dtype()) {
    TP_RETURN_IF_ERROR(Rewrite(context, rebound, BindAndExecute));
    return call.SetResults(rebound.TakeResults());
  }
  for (Result& result : there.results) result.device = there.device;
  TP_RETURN_IF_ERROR(Execute(context, there));
  return call.SetResults(there.TakeResults());
}

Status FallBack(const Context& context, Call& call) {
  if (context.dry_run != nullptr && context.dry_run->missing != nullptr) {
    return ListMissingKernels(context, call);
  }
  TP_RETURN_IF_ERROR(CheckMayFallBack(context, call));
  const auto describe = [&] {
    return DetourActivity(RanAs::kFallback, context, call);
  };
  return Measure(context, describe, [&](const Context& inner) {
    TP_RETURN_IF_ERROR(RunOnHost(inner, call));
    CountFallback(call);
    for (Result& result : call.results) {
      TP_ASSIGN_OR_RETURN(result.tensor,
                          Transfer(inner, *result.tensor, *call.device));
    }
    return OkStatus();
  });
}

FallbackCounts CountedFallbacks() {
  const auto lock = Lock(Table::kRecords);
  FallbackCounts now;
  for (const auto& [names, count] : *counts) {
    if (count) now[names] = *count;
  }
  return now;
}

void SetWarningSink(TpSink sink) {
  const auto lock = Lock(Table::kRecords);
  warning_sink = sink;
}

}  // namespace tensorplug
