// Subscripts, len and iteration. Keys that hold arrays go on to _indexing.py.

#ifndef TENSORPLUG_INTEROP_PYTHON_INDEXING_H_
#define TENSORPLUG_INTEROP_PYTHON_INDEXING_H_

#include "interop/python/tensor.h"

namespace tp::python {

void AddIndexing(TypeParts& parts);

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_INDEXING_H_
