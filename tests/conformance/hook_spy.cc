#include "tests/conformance/hook_spy.h"

#include <algorithm>
#include <array>
#include <forward_list>
#include <memory>
#include <mutex>
#include <unordered_set>
#include <utility>

#include "tensorplug/runtime.hpp"
#include "tests/conformance/progress.h"

namespace tp::conformance {
namespace {

struct BoundKernel {
  TpKernel run;
  void* state;
};

struct Executable {
  TpExecutable own;
  const TpProgram* program;
};

// The copy of a DLPack struct that the tested device is given to import. It is
// never freed, so that a second call of its deleter is counted and harmless.
struct Import : DLManagedTensorVersioned {
  std::atomic<DLManagedTensorVersioned*> original;
};

// The plugin's own hooks, and what the spy has seen them make.
struct WatchedDevice {
  std::atomic<const TpDevice*> device = nullptr;
  TpHooks own{};
  std::mutex mutex;  // Guards the rest.
  // A plugin that counts references may hand out one payload several times.
  std::unordered_multiset<void*> payloads;
  std::forward_list<BoundKernel> kernels;
  std::forward_list<Import> imports;
};

// Further devices go unwatched.
constexpr size_t kMaxDevices = 8;
using WatchedDevices = std::array<WatchedDevice, kMaxDevices>;

WatchedDevices& AllWatched() {
  static auto* const devices = new WatchedDevices;
  return *devices;
}

WatchedDevice* FindWatched(const TpDevice* device) {
  for (WatchedDevice& watched : AllWatched()) {
    if (watched.device == device) return &watched;
  }
  return nullptr;
}

void Record(const TpTensor& slot) {
  if (slot.payload == nullptr) return;
  WatchedDevice& watched = *FindWatched(slot.device);
  const std::lock_guard lock(watched.mutex);
  watched.payloads.insert(slot.payload);
  ++spy.live_payloads;
}

TpError* PlannedFailure(const TpDevice* device) {
  if (device == spy.tested || spy.calls_until_failure < 0) {
    return nullptr;
  }
  if (spy.calls_until_failure.fetch_sub(1) != 0) return nullptr;
  return api->error_new(TP_RESOURCE_EXHAUSTED, "a failure planned by the kit");
}

bool AllowsFallback(const TpContext* context) {
  while (context != nullptr && context->fallback == TP_FALLBACK_INHERIT) {
    context = context->parent;
  }
  return context == nullptr || context->fallback == TP_FALLBACK_ALLOW;
}

// Calls a hook that takes a context and can fail.
template <typename Hook, typename... Args>
TpError* Forward(const char* name, const TpDevice* device, Hook hook,
                 void* state, const TpContext* context, Args... args) {
  if (TpError* error = PlannedFailure(device)) return error;
  const HookScope running(name);
  if (!spy.longer_structs) return hook(state, context, args...);
  const Longer<TpContext> longer({.parent = context});
  return hook(state, &longer.known, args...);
}

template <typename Hook, typename Source>
TpError* Fill(const char* name, Hook TpHooks::* hook, void* state,
              const TpContext* context, Source source, TpTensor* slot) {
  TpError* error =
      Forward(name, slot->device, FindWatched(slot->device)->own.*hook, state,
              context, source, slot);
  Record(*slot);
  return error;
}

// Records the new payloads, which no input and no earlier result has.
void RecordResults(const TpCall& call) {
  for (size_t i = 0; i < call.num_results; ++i) {
    const auto shares = [&](const TpTensor* other) {
      return other != nullptr && other->payload == call.results[i]->payload;
    };
    if (std::none_of(call.inputs, call.inputs + call.num_inputs, shares) &&
        std::none_of(call.results, call.results + i, shares)) {
      Record(*call.results[i]);
    }
  }
}

// Calls a kernel or an executable. `has_op` says whether it runs spy.op.
TpError* Compute(const char* name, BoundKernel kernel, bool has_op,
                 const TpContext* context, const TpCall* call) {
  const Longer<TpCall> longer(*call);
  TpError* error = Forward(name, call->device, kernel.run, kernel.state,
                           context, spy.longer_structs ? &longer.known : call);
  if (call->device != spy.tested) {
    if (AllowsFallback(context)) ++spy.unrestricted_calls;
  } else if (has_op && (error == nullptr || error->code != TP_DECLINED)) {
    ++spy.native_calls;
    if (call->op != nullptr) ++spy.kernel_calls;
  }
  RecordResults(*call);
  return error;
}

TpError* RunKernel(void* state, const TpContext* context, const TpCall* call) {
  if (const auto observer = spy.observer.load();
      observer != nullptr && call->device == spy.tested) {
    observer(context, *call);
  }
  return Compute("a kernel", *static_cast<const BoundKernel*>(state),
                 call->op == spy.op, context, call);
}

TpError* RunExecutable(void* state, const TpContext* context,
                       const TpCall* call) {
  const auto& [own, program] = *static_cast<const Executable*>(state);
  const bool has_op = std::ranges::any_of(
      std::span(program->nodes, program->num_nodes),
      [](const TpNode* node) { return node->op == spy.op; });
  return Compute("an executable", {own.run, own.state}, has_op, context, call);
}

TpError* Compile(WatchedDevice& watched, void* state, const TpContext* context,
                 const TpProgram* program, TpExecutable* result) {
  const HookScope running("compile");
  TpError* error = watched.own.compile(state, context, program, result);
  if (error != nullptr || result->run == nullptr) return error;
  result->state = new Executable{*result, program};
  result->run = RunExecutable;
  if (result->text != nullptr) {
    result->text = [](void* self, const TpContext* context, TpSink sink) {
      const TpExecutable& own = static_cast<Executable*>(self)->own;
      const HookScope running("an executable's text");
      return own.text(own.state, context, sink);
    };
  }
  if (result->plan != nullptr) {
    result->plan = [](void* self, const TpContext* context,
                      const TpCall* call) {
      const TpExecutable& own = static_cast<Executable*>(self)->own;
      const HookScope running("an executable's plan");
      if (call->device == spy.tested) ++spy.plan_calls;
      return own.plan(own.state, context, call);
    };
  }
  result->release = [](void* self) {
    const std::unique_ptr<Executable> wrapper(static_cast<Executable*>(self));
    const HookScope running("an executable's release");
    if (wrapper->own.release != nullptr) {
      wrapper->own.release(wrapper->own.state);
    }
  };
  return nullptr;
}

TpError* Supports(WatchedDevice& watched, void* state, const TpCall* call) {
  const HookScope running("supports");
  return watched.own.supports(state, call);
}

TpError* CopyToDevice(void* state, const TpContext* context, const void* host,
                      TpTensor* slot) {
  return Fill("copy_to_device", &TpHooks::copy_to_device, state, context, host,
              slot);
}

TpError* CopyFromDevice(void* state, const TpContext* context,
                        const TpTensor* tensor, void* host) {
  return Forward("copy_from_device", tensor->device,
                 FindWatched(tensor->device)->own.copy_from_device, state,
                 context, tensor, host);
}

TpError* CopyFromPeer(void* state, const TpContext* context,
                      const TpTensor* source, TpTensor* slot) {
  return Fill("copy_from_peer", &TpHooks::copy_from_peer, state, context,
              source, slot);
}

TpError* Pack(void* state, const TpContext* context,
              const TpTensor* const* parts, TpTensor* slot) {
  return Fill("pack", &TpHooks::pack, state, context, parts, slot);
}

TpError* Split(void* state, const TpContext* context, const TpTensor* source,
               int64_t axis, int64_t level, TpTensor* slot) {
  TpError* error =
      Forward("shard", slot->device, FindWatched(slot->device)->own.shard,
              state, context, source, axis, level, slot);
  Record(*slot);
  return error;
}

DLManagedTensorVersioned* WrapDeleter(WatchedDevice& watched,
                                      DLManagedTensorVersioned* managed) {
  const std::lock_guard lock(watched.mutex);
  Import& copy = watched.imports.emplace_front();
  static_cast<DLManagedTensorVersioned&>(copy) = *managed;
  copy.original = managed;
  copy.deleter = [](DLManagedTensorVersioned* self) {
    if (auto* original =
            static_cast<Import*>(self)->original.exchange(nullptr)) {
      original->deleter(original);
    } else {
      ++spy.repeated_deletions;
    }
  };
  return &copy;
}

TpError* ImportDlpack(void* state, const TpContext* context,
                      DLManagedTensorVersioned* managed, TpTensor* slot) {
  WatchedDevice& watched = *FindWatched(slot->device);
  if (slot->device == spy.tested) managed = WrapDeleter(watched, managed);
  const HookScope running("import_dlpack");
  TpError* error = watched.own.import_dlpack(state, context, managed, slot);
  Record(*slot);
  return error;
}

TpError* FindKernel(WatchedDevice& watched, void* state, const TpOp* op,
                    DLDataType operands, DLDataType result, TpKernel* kernel,
                    void** kernel_state) {
  const HookScope running("find_kernel");
  TpError* error = watched.own.find_kernel(state, op, operands, result, kernel,
                                           kernel_state);
  if (error != nullptr || *kernel == nullptr) return error;
  const std::lock_guard lock(watched.mutex);
  watched.kernels.push_front({*kernel, *kernel_state});
  *kernel = RunKernel;
  *kernel_state = &watched.kernels.front();
  return nullptr;
}

void Deallocate(WatchedDevice& watched, void* state, void* payload) {
  std::unique_lock lock(watched.mutex);
  // A payload that was made before Watch was never counted.
  const auto entry = watched.payloads.find(payload);
  const bool known = entry != watched.payloads.end();
  if (known) watched.payloads.erase(entry);
  lock.unlock();
  const HookScope running("deallocate", kFreesOnce);
  watched.own.deallocate(state, payload);
  if (known) --spy.live_payloads;
}

void Close(WatchedDevice& watched, void* state) {
  const HookScope running("close");
  if (watched.own.close != nullptr) watched.own.close(state);
  if (watched.device.exchange(nullptr) == spy.tested) ++spy.closes;
}

// A hook that gets no tensor cannot tell which device it serves, since two
// devices may have the same state. So each watched device has its own table.
template <size_t I>
constexpr TpHooks kSpyHooks = {
    .copy_to_device = CopyToDevice,
    .copy_from_device = CopyFromDevice,
    .deallocate = [](auto... args) { Deallocate(AllWatched()[I], args...); },
    .find_kernel =
        [](auto... args) { return FindKernel(AllWatched()[I], args...); },
    .copy_from_peer = CopyFromPeer,
    .import_dlpack = ImportDlpack,
    .pack = Pack,
    .supports = [](auto... args) { return Supports(AllWatched()[I], args...); },
    .compile = [](auto... args) { return Compile(AllWatched()[I], args...); },
    .close = [](void* state) { Close(AllWatched()[I], state); },
    .shard = Split};

template <size_t... I>
const TpHooks& SpyHooksAt(size_t index, std::index_sequence<I...>) {
  return *std::array{&kSpyHooks<I>...}[index];
}

}  // namespace

void HookSpy::Watch(TpDevice* device) {
  WatchedDevice* watched = FindWatched(nullptr);
  if (watched == nullptr || FindWatched(device) != nullptr) return;
  auto& hooks = const_cast<TpHooks&>(*device->hooks);
  watched->device = device;
  watched->own = hooks;
  const TpHooks& spies = SpyHooksAt(watched - AllWatched().data(),
                                    std::make_index_sequence<kMaxDevices>());
  const auto replace = [&](auto... hook) {
    ((hooks.*hook = hooks.*hook != nullptr ? spies.*hook : nullptr), ...);
  };
  replace(&TpHooks::copy_to_device, &TpHooks::copy_from_device,
          &TpHooks::deallocate, &TpHooks::find_kernel, &TpHooks::copy_from_peer,
          &TpHooks::import_dlpack, &TpHooks::pack, &TpHooks::supports,
          &TpHooks::compile, &TpHooks::shard);
  hooks.close = spies.close;
  std::for_each_n(device->components, device->num_components, Watch);
}

}  // namespace tp::conformance
