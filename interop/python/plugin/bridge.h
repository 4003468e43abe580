// The way from a hook, on any thread, to a device that is written in Python.
//
// The runtime takes such a device for thread-safe, and tensorplug._adapter has
// the lock that runs its methods one at a time. A thread lets go of the GIL
// while it waits for that lock, which it would not do for the runtime's.

#ifndef TENSORPLUG_INTEROP_PYTHON_PLUGIN_BRIDGE_H_
#define TENSORPLUG_INTEROP_PYTHON_PLUGIN_BRIDGE_H_

#include <atomic>
#include <exception>
#include <list>
#include <utility>
#include <vector>

#include "interop/python/base/context.h"
#include "interop/python/base/gil.h"
#include "tensorplug/plugin.h"

namespace tp::python {

// Calls Python code, during which the interpreter may shut down. A result of
// NotImplemented is thrown as TP_DECLINED.
nb::object CallForHook(nb::handle function, const nb::tuple& arguments);

// The error for the exception that is being handled.
TpError* ErrorOfHook();

// Runs the body of a hook with the GIL. No trace or tape of the thread sees
// what that calls.
template <typename Body>
TpError* InPython(const TpContext* context, Body&& body) {
  if (Py_IsInitialized() == 0) {
    return api->error_new(TP_UNAVAILABLE, "Python is shutting down");
  }
  const Gil gil;
  TpError* error = nullptr;
  AcquireOrPark([&] {
    const nb::error_scope pending;
    const Scope scope(context);
    try {
      body();
    } catch (const std::exception&) {
      error = ErrorOfHook();
    }
  });
  return error;
}

// The state of such a device.
class Bridge {
 public:
  // What the runtime has for a payload, a kernel or an executable.
  struct Handle {
    Bridge* bridge;
    nb::object object;
    const char* maker = nullptr;  // Of a payload: the op or hook that made it.
    Handle* next = nullptr;
  };

  explicit Bridge(nb::object adapter) : adapter_(std::move(adapter)) {}

  // Calls a method of the adapter, under its lock. Needs the GIL.
  template <typename... Args>
  nb::object Call(const char* method, Args&&... args) {
    return CallForHook(
        adapter_.attr("enter"),
        nb::make_tuple(TakeReleased(), method, std::forward<Args>(args)...));
  }

  // Frees a payload or an executable, and never waits: without the GIL, that
  // is left to the next call.
  void Release(Handle* handle);

  // Keeps what lives until the device closes.
  Handle* KeepKernel(nb::object kernel);
  std::vector<DLDataType> dtypes;
  TpHooks hooks{};

 private:
  nb::list TakeReleased();

  nb::object adapter_;
  std::atomic<Handle*> released_ = nullptr;  // Newest first.
  std::list<Handle> kernels_;                // Guarded by the GIL.
};

// The hooks of a device whose class has `methods`.
TpHooks HooksForMethods(nb::handle methods);

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_PLUGIN_BRIDGE_H_
