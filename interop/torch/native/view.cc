// The usual cases of the ops that all of PyTorch's views end in. They are half
// of the ops that a transformer dispatches.

#include <algorithm>

#include "interop/torch/native/block.h"

namespace tp::python {
namespace {

// Functions of PyTorch. They are set once, and never freed.
nb::handle is_inference;
nb::handle in_inference_mode;

// Whether the view is not empty, and lies within the block.
bool Fits(const Layout& view) {
  int64_t last = view.offset;
  int64_t count = 1;
  for (size_t i = 0; i < view.shape.size(); ++i) {
    int64_t span = 0;
    if (view.shape[i] < 1 || view.strides[i] < 0 ||
        __builtin_mul_overflow(count, view.shape[i], &count) ||
        __builtin_mul_overflow(view.shape[i] - 1, view.strides[i], &span) ||
        __builtin_add_overflow(last, span, &last)) {
      return false;
    }
  }
  return view.offset >= 0 && last < view.block->nbytes / (view.dtype.bits / 8);
}

// Replaces a dimension of -1, and says whether the shape has `count` elements.
bool Complete(Dims& shape, int64_t count) {
  const auto open = std::ranges::find(shape, -1);
  if (open != shape.end()) *open = 1;
  for (const int64_t dim : shape) {
    if (dim < 1 || count % dim != 0) return false;
    count /= dim;
  }
  if (open == shape.end()) return count == 1;
  *open = count;
  return true;
}

// A view is an inference tensor if its base is one, but the unchecked
// as_strided makes it one if the thread is in inference mode.
bool MatchesInferenceMode(nb::handle tensor) {
  return Own(PyObject_CallOneArg(is_inference.ptr(), tensor.ptr()))
      .is(Own(PyObject_CallNoArgs(in_inference_mode.ptr())));
}

// The arguments are a tensor and sizes, and for as_strided also strides and
// perhaps an offset. Gives null for any but the usual case.
nb::object TryView(nb::handle reinterpret, std::span<PyObject* const> args) {
  Layout view;
  Dims shape;
  if (args.size() < 2 || !IsPlainTorchTensor(args[0]) ||
      !Describe(args[0], view) || !FromSequence(args[1], shape)) {
    return {};
  }
  const int64_t old_offset = view.offset;
  if (args.size() == 2) {
    if (!view.is_contiguous() || !Complete(shape, view.count())) return {};
    view.strides = DenseStrides(shape);
  } else {
    view.strides.clear();
    if (!FromSequence(args[2], view.strides)) return {};
    if (args.size() > 3 && args[3] != Py_None &&
        !nb::try_cast(nb::handle(args[3]), view.offset)) {
      return {};
    }
  }
  view.shape = shape;
  if (shape.size() != view.strides.size() || !Fits(view) ||
      !MatchesInferenceMode(args[0])) {
    return {};
  }
  return reinterpret(nb::handle(args[0]), ToTuple(shape), ToTuple(view.strides),
                     view.offset - old_offset);
}

// `self` is PyTorch's unchecked as_strided and the general way, in a tuple.
PyObject* RunView(PyObject* self, PyObject* const* args, Py_ssize_t count) {
  return Guarded([&] {
    nb::object view = TryView(PyTuple_GET_ITEM(self, 0), {args, args + count});
    if (view.is_valid()) return view;
    return Own(
        PyObject_Vectorcall(PyTuple_GET_ITEM(self, 1), args, count, nullptr));
  });
}

}  // namespace

void BindViews(nb::module_& module) {
  const nb::module_ torch = nb::module_::import_("torch");
  is_inference =
      nb::object(torch.attr("Tensor").attr("is_inference")).release();
  in_inference_mode =
      nb::object(torch.attr("is_inference_mode_enabled")).release();
  module.def("view_kernel", [](nb::handle reinterpret, nb::handle general) {
    static PyMethodDef method = {
        "view",
        reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(RunView)),
        METH_FASTCALL};
    return Own(
        PyCFunction_New(&method, nb::make_tuple(reinterpret, general).ptr()));
  });
}

}  // namespace tp::python
