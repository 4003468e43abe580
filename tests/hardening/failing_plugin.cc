// The plugin in the file INNER_PLUGIN as the kind FAILING_KIND, with hooks,
// kernels and executables that an InjectedFault can make fail: before they do
// their work and, where the ABI allows it, also afterwards.
//
// With IS_RANK, its devices pose as one rank of a job of two processes.

#include <dlfcn.h>

#include <algorithm>
#include <list>
#include <map>
#include <mutex>

#include "tensorplug/plugin.h"
#include "tests/hardening/fault_injection.h"

namespace tp::hardening {
namespace {

const TpRuntime* api;
const TpPlugin* inner;

TpError* MaybeFail(TpCode code = TP_ABORTED) {
  return ShouldFail(Site::kHook) ? api->error_new(code, "injected") : nullptr;
}

// `late` is the code of a failure after the work, or 0 if there can be none.
template <typename Function, typename... Args>
TpError* Attempt(TpCode late, Function function, Args... args) {
  if (TpError* error = MaybeFail()) return error;
  if (TpError* error = function(args...)) return error;
  return late != TpCode{} ? MaybeFail(late) : nullptr;
}

template <auto kHook, TpCode kLate, typename... Args>
TpError* Failing(Args... args) {
  return Attempt(kLate, inner->hooks->*kHook, args...);
}

struct Kernel {
  TpKernel run;
  void* state;
};
std::mutex mutex;
std::map<void*, std::list<Kernel>> kernels;  // By the state of their device.

TpError* RunKernel(void* state, const TpContext* context, const TpCall* call) {
  const auto& kernel = *static_cast<Kernel*>(state);
  const bool writes = call->donated != 0 || (call->op->flags & TP_OP_PURE) == 0;
  return Attempt(writes ? TpCode{} : TP_ABORTED, kernel.run, kernel.state,
                 context, call);
}

TpError* FindKernel(void* state, const TpOp* op, DLDataType operands,
                    DLDataType result, TpKernel* kernel, void** kernel_state) {
  TpError* error = Attempt(TP_ABORTED, inner->hooks->find_kernel, state, op,
                           operands, result, kernel, kernel_state);
  if (error != nullptr || *kernel == nullptr) return error;
  const std::lock_guard lock(mutex);
  *kernel_state = &kernels[state].emplace_back(Kernel{*kernel, *kernel_state});
  *kernel = RunKernel;
  return nullptr;
}

void Close(void* state) {
  {
    const std::lock_guard lock(mutex);
    kernels.erase(state);
  }
  inner->hooks->close(state);
}

TpError* Import(void* state, const TpContext* context,
                DLManagedTensorVersioned* managed, TpTensor* result) {
  if (TpError* error = MaybeFail()) {
    managed->deleter(managed);
    return error;
  }
  TpError* error = inner->hooks->import_dlpack(state, context, managed, result);
  return error != nullptr ? error : MaybeFail();
}

struct Executable : TpExecutable {
  TpCode late;
};

TpError* Compile(void* state, const TpContext* context,
                 const TpProgram* program, TpExecutable* result) {
  if (TpError* error =
          Attempt({}, inner->hooks->compile, state, context, program, result)) {
    return error;
  }
  const bool overwrites =
      std::any_of(program->replaces, program->replaces + program->num_results,
                  [](int32_t arg) { return arg != TP_NO_VALUE; });
  result->state =
      new Executable{*result, overwrites ? TP_DATA_LOSS : TP_ABORTED};
  result->run = [](void* self, const TpContext* context, const TpCall* call) {
    const auto& own = *static_cast<Executable*>(self);
    return Attempt(own.late, own.run, own.state, context, call);
  };
  result->text = [](void* self, const TpContext* context, TpSink sink) {
    const auto& own = *static_cast<Executable*>(self);
    return Attempt(TP_ABORTED, own.text, own.state, context, sink);
  };
  if (result->plan != nullptr) {
    result->plan = [](void* self, const TpContext* context,
                      const TpCall* call) {
      const auto& own = *static_cast<Executable*>(self);
      return Attempt(TP_ABORTED, own.plan, own.state, context, call);
    };
  }
  result->release = [](void* self) {
    const auto* own = static_cast<Executable*>(self);
    own->release(own->state);
    delete own;
  };
  return nullptr;
}

// A failure after the body stands for one on the other rank.
TpError* RunTogether(void* /*state*/, const TpContext* /*context*/,
                     TpError* (*body)(void*), void* argument) {
  return Attempt(TP_ABORTED, body, argument);
}

template <auto kHook, TpCode kLate = TP_ABORTED>
void Wrap(TpHooks& hooks) {
  if (hooks.*kHook != nullptr) hooks.*kHook = Failing<kHook, kLate>;
}

TpHooks Wrapped(TpHooks hooks) {
  Wrap<&TpHooks::copy_to_device>(hooks);
  Wrap<&TpHooks::copy_from_device>(hooks);
  Wrap<&TpHooks::summarize>(hooks);
  Wrap<&TpHooks::wait>(hooks);
  Wrap<&TpHooks::copy_from_peer>(hooks);
  Wrap<&TpHooks::export_dlpack>(hooks);
  Wrap<&TpHooks::pack>(hooks);
  Wrap<&TpHooks::unpack, TpCode{}>(hooks);
  Wrap<&TpHooks::supports>(hooks);
  Wrap<&TpHooks::collective>(hooks);
  Wrap<&TpHooks::memory>(hooks);
  Wrap<&TpHooks::read_range>(hooks);
  Wrap<&TpHooks::write_range, TpCode{}>(hooks);
  Wrap<&TpHooks::report_timings>(hooks);
  Wrap<&TpHooks::shard>(hooks);
  if (IS_RANK) hooks.run_together = RunTogether;
  if (hooks.find_kernel != nullptr) hooks.find_kernel = FindKernel;
  if (hooks.import_dlpack != nullptr) hooks.import_dlpack = Import;
  if (hooks.compile != nullptr) hooks.compile = Compile;
  if (hooks.close != nullptr) hooks.close = Close;
  return hooks;
}

TpError* Enter(const TpRuntime* runtime, const TpPlugin** plugin) {
  api = runtime;
  void* library = dlopen(INNER_PLUGIN, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return api->error_new(TP_NOT_FOUND, "%s", dlerror());
  const auto entry = reinterpret_cast<decltype(&tp_plugin_entry)>(
      dlsym(library, "tp_plugin_entry"));
  if (TpError* error = entry(runtime, &inner)) return error;

  static const TpHooks hooks = Wrapped(*inner->hooks);
  static TpPlugin table = *inner;
  table.kind = FAILING_KIND;
  table.hooks = &hooks;
  // Two, for a collective to have peers.
  table.count_devices = [](int32_t* count) {
    *count = 2;
    return MaybeFail();
  };
  table.open = [](TpDevice* device) {
    if (IS_RANK) ++device->total_components;
    return inner->open != nullptr ? Attempt({}, inner->open, device)
                                  : MaybeFail();
  };
  *plugin = &table;
  return nullptr;
}

}  // namespace
}  // namespace tp::hardening

TpError* tp_plugin_entry(const TpRuntime* runtime, const TpPlugin** plugin) {
  return tp::hardening::Enter(runtime, plugin);
}
