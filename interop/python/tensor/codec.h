// Turns a Python number into a tensor's element, and back.

#ifndef TENSORPLUG_INTEROP_PYTHON_TENSOR_CODEC_H_
#define TENSORPLUG_INTEROP_PYTHON_TENSOR_CODEC_H_

#include "interop/python/base/errors.h"

namespace tp::python {

struct Codec {
  DLDataType dtype;
  void (*store)(PyObject* number, void* element);
  PyObject* (*load)(const void* element);  // Null if it failed.
};

// A dtype with no C++ type gets the widest of its kind, for the CPU to cast.
const Codec& CodecFor(DLDataType dtype);

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_TENSOR_CODEC_H_
