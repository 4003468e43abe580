// A Tensor as a DLPack producer: __dlpack__ and the C exchange table.

#ifndef TENSORPLUG_INTEROP_PYTHON_DLPACK_EXPORT_H_
#define TENSORPLUG_INTEROP_PYTHON_DLPACK_EXPORT_H_

#include "interop/python/tensor.h"

namespace tp::python {

DlpackPtr Export(const Tensor& tensor, const TpExport& how);

void AddDlpackExport(TypeParts& parts);
// Needs the Tensor type.
void BindExchangeTable();

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_DLPACK_EXPORT_H_
