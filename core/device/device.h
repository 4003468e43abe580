#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <string>
#include <tuple>
#include <vector>

#include "core/base/dtype.h"
#include "core/base/ref.h"
#include "core/base/signature_cache.h"
#include "core/base/status.h"
#include "core/device/hook_lock.h"
#include "core/device/plugin.h"
#include "core/device/spec.h"

namespace tensorplug {

// The size of the op table, built-in rows included.
inline constexpr size_t kMaxOps = 1024;

// For how many signatures a device remembers how an op runs.
inline constexpr size_t kMaxRoutes = 4096;

struct Kernel {
  TpKernel run = nullptr;
  void* state = nullptr;
  DLDataType result{};  // The result's dtype in find_kernel.
};

// An open device, and the only way to its plugin's hooks. `Call` and `Invoke`
// take the device's lock if the plugin needs one, turn a TpError into a Status,
// and decline for a hook that is absent. In the child of a fork they fail,
// unless the device is fork-safe.
//
// Each open handle and each tensor holds a reference, and the plugin's `close`
// runs when the last one goes.
class Device : public TpDevice {
 public:
  // Checks the spec against the plugin and calls its `open`.
  static StatusOr<Ref<Device>> Start(const Plugin& plugin, Spec spec,
                                     std::vector<Ref<Device>> components);
  static Device* From(TpDevice* device) { return static_cast<Device*>(device); }

  void Retain() { refs_.fetch_add(1, std::memory_order_relaxed); }
  // Fails if the device is being torn down.
  bool TryRetain();
  void Release() {
    if (refs_.fetch_sub(1, std::memory_order_acq_rel) == 1) TearDown();
  }

  bool is_host() const { return (flags & TP_DEVICE_HOST) != 0; }
  bool strided() const { return (flags & TP_DEVICE_STRIDED) != 0; }
  bool flat() const { return (flags & TP_DEVICE_FLAT) != 0; }
  bool composite() const {
    return hooks_.pack != nullptr && hooks_.unpack != nullptr;
  }
  // Whether it presents whole tensors, which it splits over its one composite
  // component.
  bool shards() const { return hooks_.shard != nullptr; }
  // Whether its work runs on several devices, any of which may fail or be late.
  bool has_parts() const { return hooks_.unpack != nullptr; }
  bool compiles() const {
    return hooks_.supports != nullptr && hooks_.compile != nullptr;
  }
  // The composite device that holds its tensors, if it shards, or else itself.
  Device& holder() { return shards() ? component(0) : *this; }
  bool spans_processes() const { return total_components != num_components; }
  // The first plain device within it, or itself if it is one.
  Device& first_leaf() {
    return composite() || shards() ? component(0).first_leaf() : *this;
  }
  Device& component(size_t i) const { return *components_[i]; }

  bool Holds(DLDataType dtype) const {
    return dtypes_.empty() || std::ranges::count(dtypes_, dtype) != 0;
  }
  Status CheckHolds(DLDataType dtype) const;
  // For a 64-bit dtype that the device lacks, the 32-bit dtype of the same
  // kind, if the device holds that. Any other dtype is returned as it is.
  DLDataType Narrowed(DLDataType dtype) const {
    return Holds(dtype) ? dtype : StandIn(dtype);
  }
  Status CheckUsable() const { return forked_ ? ForkError() : OkStatus(); }
  // float64, unless the device lacks it.
  DLDataType default_float() const {
    return Holds(kFloat64) ? kFloat64 : kFloat32;
  }

  // Calls one of the plugin's functions, under the device's lock if it needs
  // one. A null function declines.
  template <typename... Params, typename... Args>
  Status Invoke(TpError* (*function)(void*, Params...), void* first,
                Args... args) {
    if (function == nullptr) return Declined();
    TP_RETURN_IF_ERROR(CheckUsable());
    TpError* error = nullptr;
    if (thread_safe()) {
      error = function(first, args...);
    } else {
      const std::lock_guard guard(lock_);
      error = function(first, args...);
    }
    return error == nullptr ? OkStatus() : Failed(error);
  }

  template <typename Hook, typename... Args>
  Status Call(Hook TpHooks::* hook, Args... args) {
    return Invoke(hooks_.*hook, state, args...);
  }

  // Calls TpHooks.note_failure, if the device has it.
  void NoteFailure(const char* message) const noexcept;

  // Runs `task`, which is to call Deallocate, as soon as the device's lock is
  // free. It never waits for that lock.
  void WhenFree(DeferredTask* task);
  void Deallocate(void* payload) {
    if (!forked_) hooks_.deallocate(state, payload);
  }

  // Whether the plugin's version of the ABI has the kinds of the op's inputs.
  bool Understands(const TpOp& op) const;

  // Caches the plugin's answer, and from then on takes no lock.
  StatusOr<Kernel> FindKernel(const TpOp& op, size_t op_index,
                              DLDataType operands, DLDataType result) {
    const Kernel* known = KnownKernel(op_index, operands, &result);
    if (known != nullptr) [[likely]] {
      return *known;
    }
    return AskForKernel(op, op_index, operands, result);
  }
  // Whether FindKernel would give a kernel. No real call may ever have these
  // dtypes, so the answer is not added to those that KnownKernel returns.
  StatusOr<bool> HasKernel(const TpOp& op, DLDataType operands,
                           DLDataType result);
  // The kernel that FindKernel has already given, or else null. A null `result`
  // matches any dtype.
  const Kernel* KnownKernel(size_t op_index, DLDataType operands,
                            const DLDataType* result) const {
    const CachedKernel* entry =
        kernels_[op_index].load(std::memory_order_acquire);
    while (entry != nullptr &&
           (entry->operands != operands ||
            (result != nullptr && entry->kernel.result != *result))) {
      entry = entry->next;
    }
    return entry != nullptr ? &entry->kernel : nullptr;
  }

  // By signature, how to run the ops for which the device has no kernel.
  SignatureCache& routes() { return routes_; }

  // In the child of a fork.
  void AfterFork();

 private:
  struct CachedKernel {
    DLDataType operands;
    Kernel kernel;
    const CachedKernel* next;
  };

  Device(const Plugin& plugin, Spec spec, std::vector<Ref<Device>> components);
  ~Device();

  bool thread_safe() const { return (flags & TP_DEVICE_THREAD_SAFE) != 0; }
  DLDataType StandIn(DLDataType lacking) const;
  Status BindOptions(const Plugin& plugin);
  Status Open(const Plugin& plugin);
  StatusOr<Kernel> AskForKernel(const TpOp& op, size_t op_index,
                                DLDataType operands, DLDataType result);
  // Calls find_kernel, once for each question. The caller holds `lock_`.
  StatusOr<Kernel> AnswerOf(const TpOp& op, DLDataType operands,
                            DLDataType result);
  Status ForkError() const;
  Status Failed(TpError* error) const noexcept;
  void TearDown();

  const Spec spec_;
  const std::string name_;
  const std::vector<Ref<Device>> components_;
  std::vector<TpDevice*> component_pointers_;
  std::vector<const char*> option_values_;
  std::vector<DLDataType> dtypes_;
  TpHooks hooks_{};
  uint32_t abi_version_ = 0;  // The plugin's.
  bool forked_ = false;       // Opened before a fork that it cannot survive.
  std::array<std::atomic<const CachedKernel*>, kMaxOps> kernels_{};
  std::map<std::tuple<const TpOp*, uint32_t, uint32_t>, Kernel> answers_;
  SignatureCache routes_{kMaxRoutes};
  // Every thread that makes a tensor writes these, so they get a cache line.
  alignas(64) std::atomic<int64_t> refs_ = 1;
  HookLock lock_;
};

// The error for a hook that broke the ABI's rules.
inline Status PluginFault(const Device& device, std::string_view hook,
                          std::string_view fault) {
  return Fail(TP_INTERNAL, "the {} plugin is at fault: its {} {}", device.kind,
              hook, fault);
}

}  // namespace tensorplug
