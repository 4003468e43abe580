// tensorplug._core: the binding, on the public API alone.

#include <utility>

#include "interop/python/buffer.h"
#include "interop/python/call.h"
#include "interop/python/composite.h"
#include "interop/python/device.h"
#include "interop/python/dlpack_export.h"
#include "interop/python/dlpack_import.h"
#include "interop/python/dtype.h"
#include "interop/python/errors.h"
#include "interop/python/gradients/bind.h"
#include "interop/python/indexing.h"
#include "interop/python/op_function.h"
#include "interop/python/operators.h"
#include "interop/python/programs/bind.h"
#include "interop/python/tensor.h"
#include "interop/python/values.h"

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
  BindCalls(module);

  TypeParts parts;
  AddOperators(parts);
  AddIndexing(parts);
  AddValueReaders(parts);
  AddDlpackExport(parts);
  AddBufferExport(parts);
  BindTensor(module, std::move(parts));
  BindExchangeTable();

  BindOpFunctions(module);
  BindValues(module);
  BindComposites(module);
  BindPrograms(module);
  BindGradients(module);
  BindDlpackImport(module);
  BindBufferImport(module);
  module.def(
      "transfer",
      [](nb::handle tensor, nb::handle device, nb::handle copy) {
        return Wrap(Transfer(ToTensor(tensor, "transfer"), ToDevice(device),
                             ToCopy(copy)));
      },
      nb::arg(), nb::arg().none(), nb::arg().none());
}

}  // namespace
}  // namespace tp::python

NB_MODULE(_core, module) { tp::python::Bind(module); }
