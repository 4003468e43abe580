// The C++ layer for plugins: a device is a class, and its hooks are methods.
//
//   class Mine {
//    public:
//     explicit Mine(TpDevice& device);  // TpPlugin.open; ~Mine is `close`.
//     void CopyToDevice(const TpContext*, const void* host, TpTensor* result);
//     void CopyFromDevice(const TpContext*, const TpTensor*, void* host);
//     void Deallocate(void* payload);
//   };
//
//   TpError* tp_plugin_entry(const TpRuntime* runtime, const TpPlugin** out) {
//     return tp::Entry<Mine>(runtime, out, {.kind = "mine"});
//   }
//
// A method has its hook's name and arguments, less `state`. It fails by
// throwing, and may decline by returning false. tp::Hook<&Mine::Method> turns
// any other method, or a function whose first argument is a reference to the
// kernel's state, into a TpKernel.

#ifndef TENSORPLUG_PLUGIN_HPP_
#define TENSORPLUG_PLUGIN_HPP_

#include <exception>
#include <functional>
#include <memory>
#include <new>
#include <type_traits>

#include "tensorplug/handles.hpp"
#include "tensorplug/plugin.h"

namespace tp {

// Calls `body`, and turns an exception or a false result into an error.
template <typename Body>
TpError* Guard(Body&& body) noexcept {
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return nullptr;
    } else {
      return body() ? nullptr : api->error_new(TP_DECLINED, "declined");
    }
  } catch (const Error& error) {
    return api->error_new(error.code(), "%s", error.what());
  } catch (const std::bad_alloc&) {
    return api->error_new(TP_RESOURCE_EXHAUSTED, "out of host memory");
  } catch (const std::exception& error) {
    return api->error_new(TP_INTERNAL, "%s", error.what());
  } catch (...) {
    return api->error_new(TP_INTERNAL, "an exception of unknown type");
  }
}

namespace internal {

// Only for decltype: the state on which a method or a function works.
template <typename State, typename Member>
State* StateOf(Member State::*);
template <typename State, typename Result, typename... Args>
State* StateOf(Result (*)(State&, Args...));

template <auto Function>
struct Hook {
  using StatePtr = decltype(StateOf(Function));

  template <typename... Args>
  using Pointer = TpError* (*)(void*, Args...);

  template <typename... Args>
  constexpr operator Pointer<Args...>() const {
    return [](void* state, Args... args) {
      return Guard([&] {
        return std::invoke(Function, *static_cast<StatePtr>(state), args...);
      });
    };
  }
};

}  // namespace internal

// Converts to a C function pointer that calls `Function` on its state.
template <auto Function>
inline constexpr internal::Hook<Function> Hook;

// Makes an executable of an object with the methods Run and Text.
template <typename Compiled>
void Install(std::unique_ptr<Compiled> compiled, TpExecutable* result) {
  result->run = Hook<&Compiled::Run>;
  result->text = Hook<&Compiled::Text>;
  if constexpr (requires { &Compiled::Plan; }) {
    result->plan = Hook<&Compiled::Plan>;
  }
  result->release = [](void* state) noexcept {
    delete static_cast<Compiled*>(state);
  };
  result->state = compiled.release();
}

// The hooks that class D has methods for.
template <typename D>
constexpr TpHooks HooksOf() {
  TpHooks hooks{};
  hooks.struct_size = sizeof hooks;
  hooks.copy_to_device = Hook<&D::CopyToDevice>;
  hooks.copy_from_device = Hook<&D::CopyFromDevice>;
  hooks.deallocate = [](void* state, void* payload) noexcept {
    static_cast<D*>(state)->Deallocate(payload);
  };
  hooks.close = [](void* state) noexcept { delete static_cast<D*>(state); };
  if constexpr (requires { &D::FindKernel; }) {
    hooks.find_kernel = [](void* state, const TpOp* op, DLDataType operands,
                           DLDataType result, TpKernel* kernel,
                           void** kernel_state) noexcept {
      return Guard([&] {
        *kernel = static_cast<D*>(state)->FindKernel(op, operands, result,
                                                     kernel_state);
      });
    };
  }
#define TP_OPTIONAL_HOOK(hook, Method) \
  if constexpr (requires { &D::Method; }) hooks.hook = Hook<&D::Method>
  TP_OPTIONAL_HOOK(summarize, Summarize);
  TP_OPTIONAL_HOOK(wait, Wait);
  TP_OPTIONAL_HOOK(copy_from_peer, CopyFromPeer);
  TP_OPTIONAL_HOOK(import_dlpack, ImportDlpack);
  TP_OPTIONAL_HOOK(export_dlpack, ExportDlpack);
  TP_OPTIONAL_HOOK(pack, Pack);
  TP_OPTIONAL_HOOK(unpack, Unpack);
  TP_OPTIONAL_HOOK(supports, Supports);
  TP_OPTIONAL_HOOK(compile, Compile);
  TP_OPTIONAL_HOOK(collective, Collective);
  TP_OPTIONAL_HOOK(memory, Memory);
  TP_OPTIONAL_HOOK(read_range, ReadRange);
  TP_OPTIONAL_HOOK(write_range, WriteRange);
  TP_OPTIONAL_HOOK(run_together, RunTogether);
  TP_OPTIONAL_HOOK(report_timings, ReportTimings);
  TP_OPTIONAL_HOOK(shard, Shard);
#undef TP_OPTIONAL_HOOK
  if constexpr (requires { &D::NoteFailure; }) {
    hooks.note_failure = [](void* state, const char* message) noexcept {
      static_cast<D*>(state)->NoteFailure(message);
    };
  }
  return hooks;
}

// The body of tp_plugin_entry. Completes `description` with its size, its
// version, and the hooks of class D. It is hidden, or else two plugins whose
// classes have one name would share a table.
template <typename D>
[[gnu::visibility("hidden")]] TpError* Entry(const TpRuntime* runtime,
                                             const TpPlugin** plugin,
                                             const TpPlugin& description) {
  static constexpr TpHooks kHooks = HooksOf<D>();
  static TpPlugin table;
  api = runtime;
  table = description;
  table.struct_size = sizeof table;
  if (table.abi_version == 0) table.abi_version = TP_ABI_VERSION;
  table.hooks = &kHooks;
  table.open = [](TpDevice* device) {
    return Guard([&] { device->state = new D(*device); });
  };
  *plugin = &table;
  return nullptr;
}

}  // namespace tp

#endif  // TENSORPLUG_PLUGIN_HPP_
