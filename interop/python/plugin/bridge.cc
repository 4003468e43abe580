#include "interop/python/plugin/bridge.h"

#include <memory>
#include <new>

namespace tp::python {

nb::object CallForHook(nb::handle function, const nb::tuple& arguments) {
  PyObject* result = nullptr;
  AcquireOrPark([&] {
    result = PyObject_Call(function.ptr(), arguments.ptr(), nullptr);
  });
  nb::object returned = Own(result);
  if (result == Py_NotImplemented) throw Error(TP_DECLINED, "declined");
  return returned;
}

TpError* ErrorOfHook() {
  try {
    try {
      throw;
    } catch (const nb::python_error& error) {
      const nb::object described = CallForHook(
          nb::module_::import_("tensorplug._causes").attr("describe"),
          nb::make_tuple(error.value()));
      const nb::bytes message = nb::borrow<nb::bytes>(described[1]);
      throw Error(static_cast<TpCode>(nb::cast<int32_t>(described[0])),
                  message.c_str());
    }
  } catch (const Error& error) {
    return api->error_new(error.code(), "%s", error.what());
  } catch (const std::bad_alloc&) {
    return api->error_new(TP_RESOURCE_EXHAUSTED, "out of host memory");
  } catch (const std::exception& error) {
    return api->error_new(TP_INTERNAL, "%s", error.what());
  }
}

void Bridge::Release(Handle* handle) {
  handle->next = released_.load();
  while (!released_.compare_exchange_weak(handle->next, handle)) {
  }
  if (Py_IsInitialized() == 0 || PyGILState_Check() == 0) return;
  api->error_free(InPython(nullptr, [&] {
    CallForHook(adapter_.attr("release"), nb::make_tuple(TakeReleased()));
  }));
}

Bridge::Handle* Bridge::KeepKernel(nb::object kernel) {
  return &kernels_.emplace_back(Handle{this, std::move(kernel)});
}

// Pairs of an object and whether it is a payload.
nb::list Bridge::TakeReleased() {
  nb::list released;
  for (Handle* next = released_.exchange(nullptr); next != nullptr;) {
    const std::unique_ptr<Handle> handle(std::exchange(next, next->next));
    released.append(nb::make_tuple(handle->object, handle->maker != nullptr));
  }
  released.reverse();
  return released;
}

}  // namespace tp::python
