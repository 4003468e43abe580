// tensorplug.torch._native: the parts of the PyTorch device that Python is too
// slow for, or cannot do.

#include "interop/torch/native/block.h"

NB_MODULE(_native, module) {
  nanobind::set_leak_warnings(false);
  tp::python::BindBlocks(module);
  tp::python::BindGuard(module);
  tp::python::BindKernels(module);
  tp::python::BindViews(module);
}
