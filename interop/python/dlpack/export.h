// A Tensor as a DLPack producer.

#ifndef TENSORPLUG_INTEROP_PYTHON_DLPACK_EXPORT_H_
#define TENSORPLUG_INTEROP_PYTHON_DLPACK_EXPORT_H_

#include "interop/python/base/errors.h"

namespace tp::python {

DlpackPtr Export(const Tensor& tensor, const TpExport& how);

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_DLPACK_EXPORT_H_
