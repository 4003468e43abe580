// The usual case of an eager op, in which Python would take most of the time:
// all tensors are real, on one device, and of their blocks' dtypes.

#include <algorithm>
#include <array>
#include <numeric>
#include <string_view>
#include <utility>

#include "interop/python/base/gil.h"
#include "interop/torch/native/block.h"
#include "tensorplug/plugin.h"

namespace tp::python {
namespace {

using Objects = absl::InlinedVector<nb::object, 8>;

// Functions of the Python package. They are set once, and never freed.
nb::handle reshape_function;
nb::handle copy_function;
nb::handle window_function;
nb::handle write_function;
std::array<nb::handle, 4> wide_dtypes;  // PyTorch's, of 64 bits.

template <typename... Args>
nb::object CallWith(nb::handle function, const Args&... args) {
  PyObject* const items[] = {args.ptr()...};
  return Own(
      PyObject_Vectorcall(function.ptr(), items, sizeof...(args), nullptr));
}

bool SameDtype(DLDataType a, DLDataType b) {
  return a.code == b.code && a.bits == b.bits;
}

bool IsDense(const TpTensor& tensor) {
  int64_t expected = 1;
  for (int32_t axis = tensor.rank; axis-- > 0; expected *= tensor.shape[axis]) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != expected) {
      return false;
    }
  }
  return true;
}

// Whether a call on it may need the GIL while it holds a lock of the runtime.
bool MayRunPython(const TpDevice* device) {
  return device->path == nullptr ||
         std::string_view(device->path).ends_with(".py") ||
         std::any_of(device->components,
                     device->components + device->num_components, MayRunPython);
}

// Reading a stamp waits for another thread's write to the tensor. That write
// may need the GIL, so the GIL is released first.
uint64_t StampOf(nb::handle tensor) {
  const TpTensor* own = Peek(tensor);
  if ((own->flags & TP_TENSOR_INDIRECT) == 0 || !MayRunPython(own->device)) {
    return api->stamp(own);
  }
  const Tensor held(own);
  PyThreadState* thread = PyEval_SaveThread();
  const uint64_t stamp = api->stamp(own);
  AcquireOrPark([thread] { PyEval_RestoreThread(thread); });
  return stamp;
}

// Whether a new block may hold `tensor` as it is: it is dense and writable, and
// shares no memory with the `others`.
bool IsSeparate(nb::handle tensor, std::span<const nb::object> others) {
  const TpTensor* own = Peek(tensor);
  if ((own->flags & ~TP_TENSOR_INDIRECT) != 0 || !IsDense(*own)) return false;
  const uint64_t stamp = StampOf(tensor);
  return stamp != 0 && std::ranges::none_of(others, [&](nb::handle other) {
           return StampOf(other) == stamp;
         });
}

bool CoversBlock(const Layout& layout) {
  return layout.offset == 0 && layout.is_contiguous() &&
         layout.count() * (layout.dtype.bits / 8) == layout.block->nbytes;
}

bool Lacks(const TpDevice& device, DLDataType dtype) {
  return device.dtypes != nullptr &&
         std::ranges::none_of(
             std::span(device.dtypes, device.num_dtypes),
             [&](DLDataType held) { return SameDtype(held, dtype); });
}

// PyTorch's order of axes for an elementwise result, outermost first: the first
// operand that moves along both of two axes says which is the outer one.
Dims OrderOfAxes(std::span<const Layout> operands, size_t rank) {
  const auto compare = [&](int64_t outer, int64_t inner) -> int64_t {
    for (const Layout& x : operands) {
      if (x.shape.size() == rank && x.shape[outer] > 1 && x.shape[inner] > 1 &&
          x.strides[outer] != 0 && x.strides[inner] != 0 &&
          x.strides[outer] != x.strides[inner]) {
        return x.strides[outer] - x.strides[inner];
      }
    }
    return 0;
  };
  Dims order(rank);
  std::iota(order.begin(), order.end(), 0);
  for (size_t next = rank - 1; next-- > 0;) {
    size_t place = next;
    for (size_t later = next + 1; later < rank; ++later) {
      const int64_t sign = compare(order[place], order[later]);
      if (sign > 0) break;
      if (sign < 0) std::swap(order[std::exchange(place, later)], order[later]);
    }
  }
  return order;
}

Dims Permuted(const Dims& values, const Dims& order) {
  Dims result;
  for (const int64_t axis : order) result.push_back(values[axis]);
  return result;
}

// One call. A method that gives null or false has met a case for Python.
class EagerCall {
 public:
  // Replaces the PyTorch tensors in an argument with ours.
  nb::object Convert(nb::handle value) {
    if (PyList_CheckExact(value.ptr()) && Py_SIZE(value.ptr()) > 0 &&
        !PyLong_CheckExact(PyList_GET_ITEM(value.ptr(), 0))) {
      nb::list items;
      for (const nb::handle item : value) {
        const nb::object converted = Convert(item);
        if (!converted.is_valid()) return {};
        items.append(converted);
      }
      return items;
    }
    has_wide_dtype_ |= std::ranges::any_of(
        wide_dtypes, [&](nb::handle wide) { return wide.is(value); });
    if (!IsTorchTensor(value)) return nb::borrow(value);
    Layout layout;
    return Describe(value, layout) ? Read(layout) : nb::object();
  }

  // Converts the operands of an elementwise op, with their axes in the order of
  // memory. That keeps the device's work dense, and the result's strides those
  // that PyTorch's own devices give.
  bool ConvertInOrder(std::span<PyObject* const> args, Objects& converted) {
    absl::InlinedVector<Layout, 3> layouts;
    size_t rank = 0;
    for (PyObject* arg : args) {
      if (!IsTorchTensor(arg)) continue;
      if (!Describe(arg, layouts.emplace_back())) return false;
      rank = std::max(rank, layouts.back().shape.size());
    }
    if (!std::ranges::all_of(layouts, &Layout::is_contiguous)) {
      Reorder(layouts, rank);
    }
    auto layout = layouts.begin();
    for (PyObject* arg : args) {
      converted.push_back(IsTorchTensor(arg) ? Read(*layout++) : Convert(arg));
    }
    return true;
  }

  // Replaces our tensors in a result with PyTorch's.
  nb::object Return(nb::handle value) {
    if (IsTensor(value)) return ReturnTensor(nb::borrow(value));
    const bool is_list = PyList_Check(value.ptr());
    if (!is_list && !PyTuple_Check(value.ptr())) return nb::borrow(value);
    nb::list items;
    for (const nb::handle item : value) {
      const nb::object returned = Return(item);
      if (!returned.is_valid()) return {};
      items.append(returned);
    }
    return is_list ? nb::object(items) : nb::tuple(items);
  }

  void Store(nb::handle target, nb::handle value) {
    Layout layout;
    const TpTensor* own = Peek(value);
    if (Describe(target, layout) && layout.block->shared == 0 &&
        CoversBlock(layout) && own->device == device_ &&
        device_->hooks->shard == nullptr &&  // The target keeps its splits.
        SameDtype(own->dtype, layout.dtype) &&
        std::ranges::equal(ShapeOf(*own), layout.shape) &&
        IsSeparate(value, seen_)) {
      Py_SETREF(layout.block->tensor, value.inc_ref().ptr());
    } else {
      CallWith(write_function, target, value);
    }
  }

  // An empty `order` keeps the axes as they are.
  nb::object ReadInOrder(nb::handle value, const Dims& order) {
    Layout layout;
    if (!IsTorchTensor(value) || !Describe(value, layout)) return {};
    if (!order.empty()) {
      const auto is_axis = [&](size_t i) { return i < layout.shape.size(); };
      if (!std::ranges::all_of(order, is_axis)) return {};
      layout.shape = Permuted(layout.shape, order);
      layout.strides = Permuted(layout.strides, order);
    }
    return Read(layout);
  }

  bool has_device() const { return device_ != nullptr; }
  const TpDevice& device() const { return *device_; }
  // Whether an argument asks for a dtype of 64 bits.
  bool has_wide_dtype() const { return has_wide_dtype_; }
  // Whether a result was an int32 that may stand in for an int64.
  bool met_stand_in() const { return met_stand_in_; }

 private:
  void Reorder(std::span<Layout> layouts, size_t rank) {
    // Promotion treats a tensor of rank 0 differently, so that stays one.
    for (Layout& x : layouts) {
      const size_t missing = x.shape.empty() ? 0 : rank - x.shape.size();
      x.shape.insert(x.shape.begin(), missing, 1);
      x.strides.insert(x.strides.begin(), missing, 0);
    }
    order_ = OrderOfAxes(layouts, rank);
    for (Layout& x : layouts) {
      if (x.shape.empty()) continue;
      x.shape = Permuted(x.shape, order_);
      x.strides = Permuted(x.strides, order_);
    }
  }

  nb::object Read(const Layout& layout) {
    const Block& block = *layout.block;
    // A complex tensor may have a pending conjugation, which DLPack hides.
    if (block.tensor == nullptr || !IsTensor(block.tensor) ||
        layout.dtype.code == kDLComplex ||
        !SameDtype(Peek(block.tensor)->dtype, layout.dtype) ||
        (has_device() && block.index != index_)) {
      return {};
    }
    nb::object whole = seen_.emplace_back(nb::borrow(block.tensor));
    index_ = block.index;
    device_ = Peek(whole)->device;
    if (!CoversBlock(layout)) {
      return CallWith(window_function, whole, ToTuple(layout.shape),
                      ToTuple(layout.strides), nb::int_(layout.offset));
    }
    if (std::ranges::equal(ShapeOf(*Peek(whole)), layout.shape)) return whole;
    return CallWith(reshape_function, whole, ToTuple(layout.shape));
  }

  nb::object ReturnTensor(nb::object tensor) {
    if (Peek(tensor)->device != device_ ||
        tp_num_elements(Peek(tensor)) == TP_UNKNOWN_DIM) {
      return {};
    }
    met_stand_in_ = SameDtype(Peek(tensor)->dtype, kDtypeOf<int32_t>) &&
                    Lacks(*device_, kDtypeOf<int64_t>);
    if (met_stand_in_) return {};
    if (!IsSeparate(tensor, seen_)) tensor = CallWith(copy_function, tensor);
    seen_.push_back(tensor);
    const Ints dims = ShapeOf(*Peek(tensor));
    const Dims dense = DenseStrides(dims);
    if (order_.empty()) return ToTorch(tensor, index_, dims, dense);
    if (order_.size() != dims.size()) return {};
    Dims shape(dims.size());
    Dims strides(dims.size());
    for (size_t i = 0; i < dims.size(); ++i) {
      shape[order_[i]] = dims[i];
      strides[order_[i]] = dense[i];
    }
    return ToTorch(tensor, index_, shape, strides);
  }

  Objects seen_;  // The tensors of the inputs' blocks, and the results so far.
  Dims order_;    // Empty unless the operands' axes were reordered.
  int index_ = 0;
  const TpDevice* device_ = nullptr;
  bool has_wide_dtype_ = false;
  bool met_stand_in_ = false;
};

enum class Form : uint8_t { kPlain, kElementwise, kInPlace };

// Runs the row, or gives null if the general way, in Python, must run instead.
// On a device without int64, only Python knows whether an int32 result is int64
// to PyTorch. The list `gave_int32` is empty until the op has given such a
// result. Later calls then go straight to Python, and do not compute it twice.
template <Form kForm>
nb::object TryQuickly(nb::handle function, nb::handle gave_int32,
                      std::span<PyObject* const> args, size_t num_positional,
                      PyObject* keywords) {
  EagerCall call;
  Objects converted;
  if constexpr (kForm == Form::kElementwise) {
    if (!call.ConvertInOrder(args, converted)) return {};
  } else {
    for (PyObject* arg : args) converted.push_back(call.Convert(arg));
  }
  absl::InlinedVector<PyObject*, 8> pointers;
  for (const nb::object& arg : converted) {
    if (!arg.is_valid()) return {};
    pointers.push_back(arg.ptr());
  }
  if (!call.has_device()) return {};
  const bool lacks_int64 = Lacks(call.device(), kDtypeOf<int64_t>);
  if ((lacks_int64 && Py_SIZE(gave_int32.ptr()) != 0) ||
      (call.has_wide_dtype() &&
       (lacks_int64 || Lacks(call.device(), kDtypeOf<double>)))) {
    return {};
  }
  const nb::object result = Own(PyObject_Vectorcall(
      function.ptr(), pointers.data(), num_positional, keywords));
  if (result.is(Py_NotImplemented)) return {};
  if constexpr (kForm == Form::kInPlace) {
    if (!IsTensor(result) || num_positional == 0) return {};
    call.Store(args[0], result);
    return nb::borrow(args[0]);
  } else {
    nb::object returned = call.Return(result);
    if (call.met_stand_in()) nb::borrow<nb::list>(gave_int32).append(true);
    return returned;
  }
}

// `self` is a tuple: the table's function, the general way, and `gave_int32`.
template <Form kForm>
PyObject* RunKernel(PyObject* self, PyObject* const* args, Py_ssize_t count,
                    PyObject* keywords) {
  return Guarded([&] {
    const size_t total =
        count + (keywords != nullptr ? PyTuple_GET_SIZE(keywords) : 0);
    try {
      nb::object result = TryQuickly<kForm>(PyTuple_GET_ITEM(self, 0),
                                            PyTuple_GET_ITEM(self, 2),
                                            {args, total}, count, keywords);
      if (result.is_valid()) return result;
    } catch (const nb::python_error& error) {
      // The general way words these as PyTorch does, or finds another route.
      if (!error.matches(PyExc_ValueError) && !error.matches(PyExc_TypeError) &&
          !error.matches(PyExc_MemoryError)) {
        throw;
      }
    }
    return Own(
        PyObject_Vectorcall(PyTuple_GET_ITEM(self, 1), args, count, keywords));
  });
}

template <Form kForm>
nb::object MakeKernel(nb::handle function, nb::handle general) {
  static PyMethodDef method = {
      "kernel",
      reinterpret_cast<PyCFunction>(
          reinterpret_cast<void (*)()>(RunKernel<kForm>)),
      METH_FASTCALL | METH_KEYWORDS};
  return Own(PyCFunction_New(
      &method, nb::make_tuple(function, general, nb::list()).ptr()));
}

nb::handle Checked(nb::handle value) {
  if (!IsTensor(value)) throw nb::type_error("expected a tensorplug tensor");
  return value;
}

}  // namespace

void BindKernels(nb::module_& module) {
  const nb::module_ package = nb::module_::import_("tensorplug");
  reshape_function = nb::object(package.attr("reshape")).release();
  copy_function = nb::object(package.attr("copy")).release();
  const nb::module_ torch = nb::module_::import_("torch");
  std::ranges::transform(std::array{"int64", "uint64", "float64", "complex128"},
                         wide_dtypes.begin(), [&](const char* name) {
                           return nb::object(torch.attr(name)).release();
                         });
  module.def("set_accessors", [](nb::object window, nb::object write) {
    window_function = window.release();
    write_function = write.release();
  });
  module.def("kernel", MakeKernel<Form::kPlain>);
  module.def("elementwise_kernel", MakeKernel<Form::kElementwise>);
  module.def("in_place_kernel", MakeKernel<Form::kInPlace>);
  module.def("try_read", [](nb::handle value, nb::handle axes) {
    Dims order;
    if (!FromSequence(axes, order)) throw nb::type_error("expected axes");
    const nb::object x = EagerCall().ReadInOrder(value, order);
    return x.is_valid() ? x : nb::none();
  });
  module.def("is_dense",
             [](nb::handle x) { return IsDense(*Peek(Checked(x))); });
  module.def("is_separate", [](nb::handle x, nb::handle others) {
    Objects held;
    for (const nb::handle other : others) {
      held.push_back(nb::borrow(Checked(other)));
    }
    return IsSeparate(Checked(x), held);
  });
}

}  // namespace tp::python
