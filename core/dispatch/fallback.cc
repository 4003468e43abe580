#include "core/dispatch/fallback.h"

#include <cstdio>
#include <vector>

#include "core/base/global_lock.h"
#include "core/base/profile.h"
#include "core/device/registry.h"
#include "core/dispatch/dispatch.h"
#include "core/movement/transfer.h"

namespace tensorplug {
namespace {

// Guarded by Table::kRecords.
FallbackCounts* const counts = new FallbackCounts;
TpSink warning_sink{};

std::string Dtypes(const Call& call) {
  if (call.operands == call.dtype) return DtypeName(call.dtype);
  return fmt::format("{} to {}", DtypeName(call.operands),
                     DtypeName(call.dtype));
}

void CountAndWarn(const Call& call) {
  auto lock = Lock(Table::kRecords);
  if (++(*counts)[{call.op->name, call.device->name}] > 1) return;
  const TpSink sink = warning_sink;
  lock.unlock();
  const std::string warning =
      fmt::format("{} on {} falls back to the CPU: no kernel for {}",
                  call.op->name, call.device->name, Dtypes(call));
  if (sink.write != nullptr) {
    sink.write(sink.state, warning.c_str());
  } else {
    std::fprintf(stderr, "tensorplug: %s\n", warning.c_str());
  }
}

StatusOr<TensorRef> RunOnHost(const Context& context, Call& call) {
  TP_ASSIGN_OR_RETURN(call.device, HostDevice());
  Tensors copies;
  call.donated = 0;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (call.inputs[i] == nullptr || call.input(i).is_scalar()) continue;
    TP_ASSIGN_OR_RETURN(copies.emplace_back(),
                        Transfer(context, call.input(i), *call.device));
    call.inputs[i] = copies.back().get();
  }
  return Execute(context, call);
}

}  // namespace

StatusOr<TensorRef> FallBack(const Context& context, Call& call) {
  Device& device = *call.device;
  if (device.is_cpu() ||
      (device.composite() && (call.op->flags & TP_OP_COLLECTIVE) != 0)) {
    return Fail(TP_UNIMPLEMENTED, "no kernel for {}", Dtypes(call));
  }
  if (context.rehearsing || context.fallback == TP_FALLBACK_FORBID) {
    return Fail(TP_FAILED_PRECONDITION,
                "no kernel for {}, and falling back to the CPU is forbidden",
                Dtypes(call));
  }
  const Span span("fallback", call.op->name, device);
  StatusOr<TensorRef> result = RunOnHost(context, call);
  call.device = &device;
  TP_RETURN_IF_ERROR(result.status());
  CountAndWarn(call);
  for (Result& other : call.more) {
    TP_ASSIGN_OR_RETURN(other.tensor, Transfer(context, *other.tensor, device));
  }
  return Transfer(context, **result, device);
}

FallbackCounts CountedFallbacks() {
  const auto lock = Lock(Table::kRecords);
  return *counts;
}

void SetWarningSink(TpSink sink) {
  const auto lock = Lock(Table::kRecords);
  warning_sink = sink;
}

}  // namespace tensorplug
