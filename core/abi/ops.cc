// The C functions of the op table, and those that run ops.

#include <exception>
#include <utility>

#include "core/abi/guard.h"
#include "core/base/growable.h"
#include "core/dispatch/collective.h"
#include "core/dispatch/dispatch.h"
#include "core/dispatch/fallback.h"
#include "core/dispatch/shortcut.h"
#include "core/ops/registered.h"

namespace tensorplug {
namespace {

// For a function that looks something up.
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

// A kernel that forwards its op has it named by its own caller.
Status AboutOp(const Context& context, const TpOp& op, const TpDevice* device,
               const Status& status) {
  return context.op == &op ? status : About(op.name, device, status);
}

[[gnu::noinline]] Status RunInGeneral(const Context& context,
                                      const TpCall& given) {
  Call call(Op::From(given.op));
  call.device = Device::From(given.device);
  for (size_t i = 0; i < given.num_inputs; ++i) {
    call.inputs.push_back(given.inputs[i]);
  }
  for (size_t i = 0; i < given.num_attrs; ++i) {
    call.attrs.push_back(given.attrs[i]);
  }
  call.donated = given.donated;
  StatusOr<TensorRef> first = Dispatch(context, call);
  if (!first.ok()) {
    return AboutOp(context, *given.op, call.device, first.status());
  }
  given.results[0] = first->release();
  for (size_t i = 0; i < call.more.size(); ++i) {
    given.results[i + 1] = call.more[i].tensor.release();
  }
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
  if (const Kernel* kernel = ShortcutFor(context, call)) {
    const TpOp* outer = std::exchange(context.op, call.op);
    Status status = RunShortcut(context, *kernel, call);
    if (status.ok()) [[likely]] {
      return status;
    }
    context.op = outer;
    if (!IsDeclined(status)) {
      return AboutOp(context, *call.op, call.inputs[0]->device, status);
    }
  }
  return RunInGeneral(context, call);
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
    return OrNull([&] { return FindOp(name != nullptr ? name : ""); });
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
  table.run = Guarded<Run>;
  table.fallback_list = Guarded<FallbackList>;
  table.collective = Guarded<Collective>;
}

}  // namespace tensorplug
