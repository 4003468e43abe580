// tensorplug._core: the binding, on the public API alone.

#include "interop/python/module.h"

#include "interop/python/base/type_parts.h"
#include "interop/python/build_facts.h"

namespace tp::python {
namespace {

void Bind(nb::module_& module) {
  // Dtypes, devices and ops live as long as the process, as in the runtime.
  nb::set_leak_warnings(false);
  module.attr("__version__") = TP_VERSION;
  module.attr("tool_path") = TP_TOOL_PATH;
  BindErrors(module);
  BindDtypes(module);
  BindDevices(module);
  BindScopes(module);

  TypeParts parts;
  AddOperators(parts);
  AddIndexing(parts);
  AddValueReaders(parts);
  AddDlpackExport(parts);
  AddBufferExport(parts);
  BindTensor(module, parts);
  BindExchangeTable();

  BindOpFunctions(module);
  BindFromValues(module);
  BindMovement(module);
  BindFromDlpack(module);
  BindBufferImport(module);
  BindVariable(module);
  BindTracing(module);
  BindJitted(module);
  BindTapes(module);
  BindPlugins(module);
}

}  // namespace
}  // namespace tp::python

NB_MODULE(_core, module) { tp::python::Bind(module); }
