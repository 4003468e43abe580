#include "interop/python/base/type_parts.h"

#include <cstring>

namespace tp::python {

PyTypeObject* TypeParts::Finish(nb::module_& module, const char* name,
                                size_t size, unsigned flags) {
  const auto add_table = [this](int id, auto& table) {
    table.emplace_back();
    AddSlot(id, table.data());
  };
  add_table(Py_tp_methods, tables_.methods);
  add_table(Py_tp_getset, tables_.properties);
  add_table(Py_tp_members, tables_.members);
  slots_.emplace_back();
  PyType_Spec spec = {
      .name = name,
      .basicsize = static_cast<int>(size),
      .flags = static_cast<unsigned>(Py_TPFLAGS_DEFAULT | flags),
      .slots = slots_.data()};
  nb::object type = Own(PyType_FromSpec(&spec));
  module.attr(std::strrchr(name, '.') + 1) = type;
  return reinterpret_cast<PyTypeObject*>(type.release().ptr());
}

}  // namespace tp::python
