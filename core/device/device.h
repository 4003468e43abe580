#ifndef TENSORPLUG_CORE_DEVICE_DEVICE_H_
#define TENSORPLUG_CORE_DEVICE_DEVICE_H_

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "core/base/dtype.h"
#include "core/base/ref.h"
#include "core/base/status.h"
#include "core/device/hook_lock.h"
#include "core/device/plugin.h"
#include "core/device/spec.h"
#include "support/lru_cache.h"

namespace tensorplug {

// The size of the op table, built-in rows included.
inline constexpr size_t kMaxOps = 1024;

// How many programs of one op a device keeps compiled.
inline constexpr size_t kMaxOneOpPrograms = 4096;

class Piece;

struct Kernel {
  TpKernel run = nullptr;
  void* state = nullptr;
  DLDataType result{};  // The dtype that it was asked for.
};

// An open device: the only way to its hooks. Each open handle and each tensor
// holds a reference.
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

  bool is_cpu() const { return is_cpu_; }
  bool strided() const { return (flags & TP_DEVICE_STRIDED) != 0; }
  bool composite() const {
    return hooks_.pack != nullptr && hooks_.unpack != nullptr;
  }
  bool compiles() const {
    return hooks_.supports != nullptr && hooks_.compile != nullptr;
  }
  Device& component(size_t i) const { return *components_[i]; }

  bool Holds(DLDataType dtype) const;
  Status CheckHolds(DLDataType dtype) const;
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
    return error == nullptr ? OkStatus() : ToStatus(error);
  }

  template <typename Hook, typename... Args>
  Status Call(Hook TpHooks::* hook, Args... args) {
    return Invoke(hooks_.*hook, state, args...);
  }

  // Runs `chore`, which is to call Deallocate, when the device can take that
  // call. Never waits.
  void WhenFree(Chore* chore);
  void Deallocate(void* payload) {
    if (!forked_) hooks_.deallocate(state, payload);
  }

  // Asks the plugin until it has answered; takes no lock afterwards.
  StatusOr<Kernel> FindKernel(const TpOp& op, size_t op_index,
                              DLDataType operands, DLDataType result) {
    const Kernel* known = KnownKernel(op_index, operands, &result);
    if (known != nullptr) [[likely]] {
      return *known;
    }
    return AskForKernel(op, op_index, operands, result);
  }
  // The plugin's answer, or null if it has given none. A null `result` stands
  // for any.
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

  // Guarded by Table::kRecords.
  tp::support::LruCache<std::shared_ptr<const Piece>>& programs() {
    return programs_;
  }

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
  Status BindOptions(const Plugin& plugin);
  Status Open(const Plugin& plugin);
  StatusOr<Kernel> AskForKernel(const TpOp& op, size_t op_index,
                                DLDataType operands, DLDataType result);
  Status ForkError() const;
  void TearDown();

  const Spec spec_;
  const std::string name_;
  const std::vector<Ref<Device>> components_;
  const bool is_cpu_;
  std::vector<TpDevice*> component_pointers_;
  std::vector<const char*> option_values_;
  std::vector<DLDataType> dtypes_;
  TpHooks hooks_{};
  bool forked_ = false;  // Opened before a fork that it cannot survive.
  std::array<std::atomic<const CachedKernel*>, kMaxOps> kernels_{};
  tp::support::LruCache<std::shared_ptr<const Piece>> programs_{
      kMaxOneOpPrograms};
  // Written by every thread that makes a tensor, so on a line of their own.
  alignas(64) std::atomic<int64_t> refs_ = 1;
  HookLock lock_;
};

// The error for a hook that broke the ABI's rules.
inline Status Blame(const Device& device, std::string_view hook,
                    std::string_view fault) {
  return Fail(TP_INTERNAL, "the {} plugin is at fault: its {} {}", device.kind,
              hook, fault);
}

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_DEVICE_DEVICE_H_
