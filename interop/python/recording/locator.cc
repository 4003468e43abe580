#include "interop/python/recording/locator.h"

#include <frameobject.h>

#include <exception>
#include <string>
#include <string_view>

#include "interop/python/base/gil.h"

namespace tp::python {
namespace {

template <typename T>
nb::object Steal(T* object) {
  return nb::steal(reinterpret_cast<PyObject*>(object));
}

}  // namespace

Locator::Locator(const nb::str& folder)
    : folder_(folder),
      node_place_(nb::module_::import_("tensorplug._frames")
                      .attr("node_place")
                      .attr("get")) {}

TpLocator Locator::get() {
  return {[](void* self) -> const char* {
            const Gil gil;
            try {
              return static_cast<Locator*>(self)->Locate();
            } catch (const std::exception&) {
              return nullptr;
            }
          },
          this};
}

const char* Locator::Locate() {
  if (const nb::object place = node_place_(); !place.is_none()) {
    code_.reset();
    text_ = nb::bytes(place.attr("encode")("utf-8", "replace")).c_str();
    return text_.c_str();
  }
  nb::object held = Steal(PyThreadState_GetFrame(PyThreadState_Get()));
  while (held.is_valid()) {
    auto* frame = reinterpret_cast<PyFrameObject*>(held.ptr());
    PyCodeObject* code = PyFrame_GetCode(frame);
    const nb::object owner = Steal(code);
    PyObject* file = code->co_filename;
    if (PyUnicode_Tailmatch(file, folder_.ptr(), 0, PY_SSIZE_T_MAX, -1) == 0) {
      // Finding the line is slow, and one call often records many ops.
      const nb::object instruction = held.attr("f_lasti");
      if (owner.is(code_) && instruction.equal(instruction_)) {
        return text_.c_str();
      }
      code_.reset();
      const nb::object bytes =
          Own(PyUnicode_AsEncodedString(file, "utf-8", "replace"));
      const std::string_view path = PyBytes_AS_STRING(bytes.ptr());
      text_ = path.substr(path.rfind('/') + 1);
      text_ += ':';
      text_ += std::to_string(PyFrame_GetLineNumber(frame));
      code_ = owner;
      instruction_ = instruction;
      return text_.c_str();
    }
    held = Steal(PyFrame_GetBack(frame));
  }
  return nullptr;
}

}  // namespace tp::python
