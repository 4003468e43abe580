#include "tests/conformance/ledger.h"

#include <algorithm>
#include <array>
#include <forward_list>
#include <memory>
#include <mutex>
#include <unordered_set>
#include <utility>

#include "tensorplug/runtime.hpp"
#include "tests/conformance/logbook.h"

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

// Memory that is lent to the subject. The record outlives the loan, so that a
// second call of the deleter can be counted.
struct Loan : DLManagedTensorVersioned {
  std::atomic<DLManagedTensorVersioned*> original;
};

struct Account {
  std::atomic<const TpDevice*> device = nullptr;
  TpHooks own{};
  std::mutex mutex;  // Guards the rest.
  // A payload with a count of its own may rightly be handed out twice.
  std::unordered_multiset<void*> payloads;
  std::forward_list<BoundKernel> kernels;
  std::forward_list<Loan> loans;
};

// Further devices go unwatched.
constexpr size_t kMostDevices = 8;
using Accounts = std::array<Account, kMostDevices>;

Accounts& TheAccounts() {
  static auto* const accounts = new Accounts;
  return *accounts;
}

Account* AccountOf(const TpDevice* device) {
  for (Account& account : TheAccounts()) {
    if (account.device == device) return &account;
  }
  return nullptr;
}

void Record(const TpTensor& slot) {
  if (slot.payload == nullptr) return;
  Account& account = *AccountOf(slot.device);
  const std::lock_guard lock(account.mutex);
  account.payloads.insert(slot.payload);
  ++ledger.live_payloads;
}

TpError* PlannedFailure(const TpDevice* device) {
  if (device == ledger.subject || ledger.calls_until_failure < 0) {
    return nullptr;
  }
  if (ledger.calls_until_failure.fetch_sub(1) != 0) return nullptr;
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
  const InHook running(name);
  if (!ledger.longer_structs) return hook(state, context, args...);
  const Longer<TpContext> longer({.parent = context});
  return hook(state, &longer.known, args...);
}

template <typename Hook, typename Source>
TpError* Fill(const char* name, Hook TpHooks::* hook, void* state,
              const TpContext* context, Source source, TpTensor* slot) {
  TpError* error =
      Forward(name, slot->device, AccountOf(slot->device)->own.*hook, state,
              context, source, slot);
  Record(*slot);
  return error;
}

// Each payload once, and none that an input has.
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

// Calls a kernel or an executable, which `has_op` if ledger.op is in it.
TpError* Compute(const char* name, BoundKernel kernel, bool has_op,
                 const TpContext* context, const TpCall* call) {
  const Longer<TpCall> longer(*call);
  TpError* error =
      Forward(name, call->device, kernel.run, kernel.state, context,
              ledger.longer_structs ? &longer.known : call);
  if (call->device != ledger.subject) {
    if (AllowsFallback(context)) ++ledger.unrestricted_calls;
  } else if (has_op && (error == nullptr || error->code != TP_DECLINED)) {
    ++ledger.native_calls;
    if (call->op != nullptr) ++ledger.kernel_calls;
  }
  RecordResults(*call);
  return error;
}

TpError* RunKernel(void* state, const TpContext* context, const TpCall* call) {
  return Compute("a kernel", *static_cast<const BoundKernel*>(state),
                 call->op == ledger.op, context, call);
}

TpError* RunExecutable(void* state, const TpContext* context,
                       const TpCall* call) {
  const auto& [own, program] = *static_cast<const Executable*>(state);
  const bool has_op = std::ranges::any_of(
      std::span(program->nodes, program->num_nodes),
      [](const TpNode* node) { return node->op == ledger.op; });
  return Compute("an executable", {own.run, own.state}, has_op, context, call);
}

TpError* Compile(Account& account, void* state, const TpContext* context,
                 const TpProgram* program, TpExecutable* result) {
  const InHook running("compile");
  TpError* error = account.own.compile(state, context, program, result);
  if (error != nullptr || result->run == nullptr) return error;
  result->state = new Executable{*result, program};
  result->run = RunExecutable;
  if (result->text != nullptr) {
    result->text = [](void* self, const TpContext* context, TpSink sink) {
      const TpExecutable& own = static_cast<Executable*>(self)->own;
      const InHook running("an executable's text");
      return own.text(own.state, context, sink);
    };
  }
  result->release = [](void* self) {
    const std::unique_ptr<Executable> watched(static_cast<Executable*>(self));
    const InHook running("an executable's release");
    if (watched->own.release != nullptr) {
      watched->own.release(watched->own.state);
    }
  };
  return nullptr;
}

TpError* Supports(Account& account, void* state, const TpCall* call) {
  const InHook running("supports");
  return account.own.supports(state, call);
}

TpError* CopyToDevice(void* state, const TpContext* context, const void* host,
                      TpTensor* slot) {
  return Fill("copy_to_device", &TpHooks::copy_to_device, state, context, host,
              slot);
}

TpError* CopyFromDevice(void* state, const TpContext* context,
                        const TpTensor* tensor, void* host) {
  return Forward("copy_from_device", tensor->device,
                 AccountOf(tensor->device)->own.copy_from_device, state,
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

DLManagedTensorVersioned* Lend(Account& account,
                               DLManagedTensorVersioned* managed) {
  const std::lock_guard lock(account.mutex);
  Loan& loan = account.loans.emplace_front();
  static_cast<DLManagedTensorVersioned&>(loan) = *managed;
  loan.original = managed;
  loan.deleter = [](DLManagedTensorVersioned* self) {
    if (auto* original = static_cast<Loan*>(self)->original.exchange(nullptr)) {
      original->deleter(original);
    } else {
      ++ledger.repeated_deletions;
    }
  };
  return &loan;
}

TpError* ImportDlpack(void* state, const TpContext* context,
                      DLManagedTensorVersioned* managed, TpTensor* slot) {
  Account& account = *AccountOf(slot->device);
  if (slot->device == ledger.subject) managed = Lend(account, managed);
  const InHook running("import_dlpack");
  TpError* error = account.own.import_dlpack(state, context, managed, slot);
  Record(*slot);
  return error;
}

TpError* FindKernel(Account& account, void* state, const TpOp* op,
                    DLDataType operands, DLDataType result, TpKernel* kernel,
                    void** kernel_state) {
  const InHook running("find_kernel");
  TpError* error = account.own.find_kernel(state, op, operands, result, kernel,
                                           kernel_state);
  if (error != nullptr || *kernel == nullptr) return error;
  const std::lock_guard lock(account.mutex);
  account.kernels.push_front({*kernel, *kernel_state});
  *kernel = RunKernel;
  *kernel_state = &account.kernels.front();
  return nullptr;
}

void Deallocate(Account& account, void* state, void* payload) {
  std::unique_lock lock(account.mutex);
  // One that was made before the watch began is not on the books.
  const auto entry = account.payloads.find(payload);
  const bool known = entry != account.payloads.end();
  if (known) account.payloads.erase(entry);
  lock.unlock();
  const InHook running("deallocate", kFreesOnce);
  account.own.deallocate(state, payload);
  if (known) --ledger.live_payloads;
}

void Close(Account& account, void* state) {
  const InHook running("close");
  if (account.own.close != nullptr) account.own.close(state);
  if (account.device.exchange(nullptr) == ledger.subject) ++ledger.closes;
}

// Hooks that get no tensor cannot tell their device, since two may have the
// same state. So each account has functions of its own.
template <size_t I>
constexpr TpHooks kWatchers = {
    .copy_to_device = CopyToDevice,
    .copy_from_device = CopyFromDevice,
    .deallocate = [](auto... args) { Deallocate(TheAccounts()[I], args...); },
    .find_kernel =
        [](auto... args) { return FindKernel(TheAccounts()[I], args...); },
    .copy_from_peer = CopyFromPeer,
    .import_dlpack = ImportDlpack,
    .pack = Pack,
    .supports =
        [](auto... args) { return Supports(TheAccounts()[I], args...); },
    .compile = [](auto... args) { return Compile(TheAccounts()[I], args...); },
    .close = [](void* state) { Close(TheAccounts()[I], state); }};

template <size_t... I>
const TpHooks& WatchersAt(size_t index, std::index_sequence<I...>) {
  return *std::array{&kWatchers<I>...}[index];
}

}  // namespace

void Ledger::Watch(TpDevice* device) {
  Account* account = AccountOf(nullptr);
  if (account == nullptr || AccountOf(device) != nullptr) return;
  auto& hooks = const_cast<TpHooks&>(*device->hooks);
  account->device = device;
  account->own = hooks;
  const TpHooks& watchers = WatchersAt(
      account - TheAccounts().data(), std::make_index_sequence<kMostDevices>());
  const auto replace = [&](auto... hook) {
    ((hooks.*hook = hooks.*hook != nullptr ? watchers.*hook : nullptr), ...);
  };
  replace(&TpHooks::copy_to_device, &TpHooks::copy_from_device,
          &TpHooks::deallocate, &TpHooks::find_kernel, &TpHooks::copy_from_peer,
          &TpHooks::import_dlpack, &TpHooks::pack, &TpHooks::supports,
          &TpHooks::compile);
  hooks.close = watchers.close;
  std::for_each_n(device->components, device->num_components, Watch);
}

}  // namespace tp::conformance
