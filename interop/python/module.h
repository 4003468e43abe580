// What each subject adds to tensorplug._core.

#ifndef TENSORPLUG_INTEROP_PYTHON_MODULE_H_
#define TENSORPLUG_INTEROP_PYTHON_MODULE_H_

#include "interop/python/base/errors.h"

namespace tp::python {

class TypeParts;

// To the Tensor type.
void AddOperators(TypeParts& parts);
void AddIndexing(TypeParts& parts);
void AddValueReaders(TypeParts& parts);
void AddDlpackExport(TypeParts& parts);
void AddBufferExport(TypeParts& parts);
void BindTensor(nb::module_& module, TypeParts& parts);
void BindExchangeTable();  // Needs the finished type.

// To the module.
void BindErrors(nb::module_& module);
void BindDtypes(nb::module_& module);
void BindDevices(nb::module_& module);
void BindScopes(nb::module_& module);
void BindOpFunctions(nb::module_& module);
void BindFromValues(nb::module_& module);
void BindMovement(nb::module_& module);
void BindFromDlpack(nb::module_& module);
void BindBufferImport(nb::module_& module);
void BindVariable(nb::module_& module);
void BindTracing(nb::module_& module);
void BindJitted(nb::module_& module);
void BindTapes(nb::module_& module);
void BindPlugins(nb::module_& module);

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_MODULE_H_
