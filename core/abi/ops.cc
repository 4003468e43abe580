// The C functions of the op table, and those that run ops.

#include <exception>
#include <utility>

#include "core/abi/noted.h"
#include "core/base/growable.h"
#include "core/execute/collective_hook.h"
#include "core/execute/execute.h"
#include "core/execute/shortcut.h"
#include "core/ops/table.h"

namespace tensorplug {
namespace {

// Gives null if `body` throws, for a C function that cannot return an error.
template <typename Body>
auto OrNull(Body body) noexcept -> decltype(body()) {
  try {
    return body();
  } catch (const std::exception&) {
    return nullptr;
  }
}

Status OpRegister(const TpOpRow* row, const TpOp** op) {
  TP_REQUIRE(row);
  const StatusOr<const Op*> added = RegisterOp(KnownFields(row));
  if (added.ok() && op != nullptr) *op = *added;
  return Prefixed("op_register", added.status());
}

// Names the op in an error, unless this is a kernel forwarding that same op.
Status AboutOp(const Context& context, const TpOp& op, const TpDevice* device,
               const Status& status) {
  return context.op == &op ? status : About(op.name, device, status);
}

// A view is otherwise made when it is first read. Across processes that may
// take a collective, and often only one of them reads it, as to print it.
Status ReadViewNow(const Context& context, const Call& call) {
  Tensor& view = *call.results[0].tensor;
  if (call.op->def.view == nullptr || view.traced() ||
      !call.device->holder().spans_processes()) {
    return OkStatus();
  }
  return Resolve(Context(&context), view).status();
}

[[gnu::noinline]] Status RunInGeneral(const Context& context,
                                      const TpCall& given,
                                      bool kernel_declined) {
  Call call(Op::From(given.op), Device::From(given.device),
            {given.inputs, given.num_inputs}, {given.attrs, given.num_attrs});
  call.donated = given.donated;
  call.kernel_declined = kernel_declined;
  Status status = Dispatch(context, call);
  if (status.ok() && call.device->shards()) status = ReadViewNow(context, call);
  if (!status.ok()) return AboutOp(context, *given.op, call.device, status);
  TpTensor** next = given.results;
  for (Result& result : call.results) *next++ = result.tensor.release();
  return OkStatus();
}

Status Run(const TpContext* given, const TpCall* request) {
  TP_REQUIRE(request);
  const TpCall call = KnownFields(request);
  if (call.op == nullptr) {
    return Invalid("run: the call has no op, or its struct_size is not set");
  }
  if (call.num_inputs > 0) TP_REQUIRE(call.inputs);
  if (call.num_attrs > 0) TP_REQUIRE(call.attrs);
  if (call.results == nullptr || call.num_results != call.op->num_results) {
    return Invalid("{}: the call must have room for {} result{}", call.op->name,
                   call.op->num_results, call.op->num_results == 1 ? "" : "s");
  }
  Context context(given, kRecorded);
  uint32_t flags = 0;
  const Kernel* kernel = ShortcutFor(context, call, flags);
  if (kernel == nullptr) return RunInGeneral(context, call, false);
  const TpOp* outer = std::exchange(context.op, call.op);
  std::optional<Status> status =
      (flags & TP_TENSOR_INDIRECT) == 0
          ? RunShortcut(context, *kernel, call)
          : RunShortcutOnRoots(context, *kernel, call);
  if (status && status->ok()) [[likely]] {
    return OkStatus();
  }
  context.op = outer;
  if (status && !IsDeclined(*status)) {
    return AboutOp(context, *call.op, call.inputs[0]->device, *status);
  }
  return RunInGeneral(context, call, /*kernel_declined=*/status.has_value());
}

Status FallbackList(void (*visit)(void*, const char*, const char*, int64_t),
                    void* state) {
  TP_REQUIRE(visit);
  for (const auto& [key, count] : CountedFallbacks()) {
    visit(state, key.first.c_str(), key.second.c_str(), count);
  }
  return OkStatus();
}

Status Collective(const TpContext* given, const TpCall* request, bool* done) {
  TP_REQUIRE(request);
  TP_REQUIRE(done);
  const TpCall call = KnownFields(request);
  TP_REQUIRE(call.op);
  TP_REQUIRE(call.results);
  if (call.num_attrs > 0) TP_REQUIRE(call.attrs);
  TP_RETURN_IF_ERROR(OnDevices({call.inputs, call.num_inputs}).status());
  if (call.num_inputs == 0 || call.num_results != call.num_inputs) {
    return Invalid("collective: it needs an input and a result on each device");
  }
  auto results = RunCollective(Context(given), call);
  *done = results.ok();
  if (IsDeclined(results.status())) return OkStatus();
  return Deliver("collective", call.inputs[0]->device, std::move(results),
                 call.results);
}

}  // namespace

void AddOpFunctions(TpRuntime& table) {
  table.warning_redirect = SetWarningSink;
  table.op_find = [](const char* name) -> const TpOp* {
    const Op* op = OrNull([&] { return FindOp(name != nullptr ? name : ""); });
    return op != nullptr && !op->def.internal ? op : nullptr;
  };
  table.op_at = [](size_t index) -> const TpOp* {
    return OrNull([&] { return OpAt(index); });
  };
  table.op_sample = [](const TpOp* op, size_t index) {
    return OrNull([&] {
      return op != nullptr ? OpSample(Op::From(op), index) : nullptr;
    });
  };
  table.op_register = Guarded<OpRegister>;
  table.run = Noted<Run, const TpCall*>;
  table.fallback_list = Guarded<FallbackList>;
  table.collective = Guarded<Collective>;
}

}  // namespace tensorplug
