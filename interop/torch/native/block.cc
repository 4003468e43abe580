#include "interop/torch/native/block.h"

#include <structmember.h>

#include <cstddef>
#include <memory>
#include <stdexcept>
#include <vector>

#include "interop/python/base/gil.h"

namespace tp::python {
namespace {

// An address is kOrigin + (slot << kSlotShift) + the offset in bytes. No
// processor maps that range.
constexpr int64_t kOrigin = int64_t{1} << 62;
constexpr int kSlotShift = 40;
constexpr size_t kMaxSlots = size_t{1} << 22;

// Guarded by the GIL, and never freed: a block may outlive static objects.
auto& slots = *new std::vector<Block*>;
auto& free_slots = *new std::vector<size_t>;

PyTypeObject* block_type = nullptr;
PyTypeObject* torch_tensor_type = nullptr;
PyTypeObject* parameter_type = nullptr;
const DLPackExchangeAPI* exchange = nullptr;

size_t SlotOf(int64_t address) {
  return (static_cast<uint64_t>(address) - kOrigin) >> kSlotShift;
}

Block* BlockAt(int64_t address) {
  return SlotOf(address) < slots.size() ? slots[SlotOf(address)] : nullptr;
}

nb::object NewBlock(nb::handle tensor, int index, int64_t nbytes) {
  if (nbytes >> kSlotShift != 0) {
    PyErr_SetString(PyExc_MemoryError, "a storage on tp must be under 1 TiB");
    throw nb::python_error();
  }
  if (free_slots.empty()) {
    if (slots.size() == kMaxSlots) {
      throw std::length_error("at most 4,194,304 storages can live on tp");
    }
    // So that freeing a block allocates nothing.
    slots.push_back(nullptr);
    free_slots.reserve(slots.capacity());
    free_slots.push_back(slots.size() - 1);
  }
  Block* block = PyObject_New(Block, block_type);
  Require(block != nullptr);
  const size_t slot = free_slots.back();
  free_slots.pop_back();
  slots[slot] = block;
  block->tensor = tensor.inc_ref().ptr();
  block->lock = Py_NewRef(Py_None);
  block->weak_references = nullptr;
  block->nbytes = nbytes;
  block->address = kOrigin + static_cast<int64_t>(slot << kSlotShift);
  block->index = index;
  block->shared = 0;
  return nb::steal(&block->base);
}

void DeallocateBlock(PyObject* self) {
  auto* block = reinterpret_cast<Block*>(self);
  slots[SlotOf(block->address)] = nullptr;
  free_slots.push_back(SlotOf(block->address));
  if (block->weak_references != nullptr) PyObject_ClearWeakRefs(self);
  Py_XDECREF(block->tensor);
  Py_XDECREF(block->lock);
  PyObject_Free(self);
  Py_DECREF(block_type);
}

// PyTorch calls it on any thread, when the last tensor of a storage goes.
void ReleaseBlock(DLManagedTensorVersioned* managed) {
  const std::unique_ptr<DLManagedTensorVersioned> owner(managed);
  if (Py_IsInitialized() == 0) return;
  const Gil gil;
  Py_DECREF(static_cast<PyObject*>(managed->manager_ctx));
}

nb::object TensorOver(nb::object object, DLDataType dtype, Ints shape,
                      Ints strides) {
  const auto* block = reinterpret_cast<Block*>(object.ptr());
  // PyTorch reads the sizes and strides only during the call.
  auto managed =
      std::make_unique<DLManagedTensorVersioned>(DLManagedTensorVersioned{
          .version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
          .manager_ctx = object.ptr(),
          .deleter = ReleaseBlock,
          .dl_tensor = {// NOLINTNEXTLINE(performance-no-int-to-ptr)
                        .data = reinterpret_cast<void*>(block->address),
                        .device = {kDLExtDev, block->index},
                        .ndim = static_cast<int32_t>(shape.size()),
                        .dtype = dtype,
                        .shape = const_cast<int64_t*>(shape.data()),
                        .strides = const_cast<int64_t*>(strides.data())}});
  object.release();
  void* result = nullptr;
  Require(exchange->managed_tensor_to_py_object_no_sync(managed.release(),
                                                        &result) == 0);
  return Own(static_cast<PyObject*>(result));
}

// `sample` is any PyTorch tensor of the dtype.
nb::object MakeTensor(nb::handle block, nb::handle sample, nb::handle sizes,
                      nb::handle steps) {
  Dims shape;
  Dims strides;
  if (Py_TYPE(block.ptr()) != block_type || !IsTorchTensor(sample) ||
      !FromSequence(sizes, shape) || !FromSequence(steps, strides) ||
      shape.size() != strides.size()) {
    throw nb::type_error("expected a block, a tensor, sizes and strides");
  }
  DLTensor described;
  Require(exchange->dltensor_from_py_object_no_sync(sample.ptr(), &described) ==
          0);
  return TensorOver(nb::borrow(block), described.dtype, shape, strides);
}

PyTypeObject* TypeIn(const char* module, const char* name) {
  nb::object type = nb::module_::import_(module).attr(name);
  return reinterpret_cast<PyTypeObject*>(type.release().ptr());
}

}  // namespace

int64_t Layout::count() const {
  int64_t product = 1;
  for (const int64_t dim : shape) product *= dim;
  return product;
}

bool Layout::is_contiguous() const {
  int64_t expected = 1;
  for (size_t axis = shape.size(); axis-- > 0; expected *= shape[axis]) {
    if (shape[axis] != 1 && strides[axis] != expected) return false;
  }
  return true;
}

bool IsPlainTorchTensor(nb::handle value) {
  const PyTypeObject* type = Py_TYPE(value.ptr());
  return type == torch_tensor_type || type == parameter_type;
}

bool IsTorchTensor(nb::handle value) {
  return PyObject_TypeCheck(value.ptr(), torch_tensor_type) != 0;
}

bool Describe(nb::handle torch_tensor, Layout& layout) {
  DLTensor seen;
  if (exchange->dltensor_from_py_object_no_sync(torch_tensor.ptr(), &seen) !=
      0) {
    PyErr_Clear();
    return false;
  }
  const auto address = static_cast<int64_t>(
      reinterpret_cast<uintptr_t>(seen.data) + seen.byte_offset);
  layout.block = BlockAt(address);
  const int itemsize = seen.dtype.bits / 8;
  if (seen.device.device_type != kDLExtDev || layout.block == nullptr ||
      itemsize == 0 || address % itemsize != 0) {
    return false;
  }
  layout.owner = nb::borrow(&layout.block->base);
  layout.dtype = seen.dtype;
  layout.shape.assign(seen.shape, seen.shape + seen.ndim);
  layout.strides.assign(seen.strides, seen.strides + seen.ndim);
  layout.offset = (address - layout.block->address) / itemsize;
  return layout.count() != 0;
}

nb::object ToTorch(nb::handle tensor, int index, Ints shape, Ints strides) {
  const TpTensor* own = Peek(tensor);
  return TensorOver(
      NewBlock(tensor, index, static_cast<int64_t>(tp_num_bytes(own))),
      own->dtype, shape, strides);
}

Dims DenseStrides(Ints shape) {
  Dims strides(shape.size());
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

nb::object ToTuple(Ints values) {
  nb::object tuple = Own(PyTuple_New(std::ssize(values)));
  for (size_t i = 0; i < values.size(); ++i) {
    PyTuple_SET_ITEM(tuple.ptr(), i,
                     Own(PyLong_FromLongLong(values[i])).release().ptr());
  }
  return tuple;
}

bool FromSequence(nb::handle sequence, Dims& values) {
  PyObject* items = sequence.ptr();
  if (!PyList_Check(items) && !PyTuple_Check(items)) return false;
  for (PyObject* item :
       std::span(PySequence_Fast_ITEMS(items), Py_SIZE(items))) {
    int overflow = 0;
    if (!PyLong_CheckExact(item)) return false;
    values.push_back(PyLong_AsLongLongAndOverflow(item, &overflow));
    if (overflow != 0) return false;
  }
  return true;
}

void BindBlocks(nb::module_& module) {
  tensor_type = TypeIn("tensorplug", "Tensor");
  torch_tensor_type = TypeIn("torch", "Tensor");
  parameter_type = TypeIn("torch.nn", "Parameter");
  const nb::object capsule = nb::handle(&torch_tensor_type->ob_base.ob_base)
                                 .attr("__dlpack_c_exchange_api__");
  exchange = static_cast<const DLPackExchangeAPI*>(
      PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  Require(exchange != nullptr);
  if (exchange->header.version.major != DLPACK_MAJOR_VERSION) {
    throw std::runtime_error("this PyTorch has another major DLPack version");
  }

  static PyMemberDef members[] = {
      {"tensor", T_OBJECT_EX, offsetof(Block, tensor), 0},
      {"lock", T_OBJECT_EX, offsetof(Block, lock), 0},
      {"__weaklistoffset__", T_PYSSIZET, offsetof(Block, weak_references),
       READONLY},
      {"nbytes", T_LONGLONG, offsetof(Block, nbytes), 0},
      {"address", T_LONGLONG, offsetof(Block, address), READONLY},
      {"index", T_INT, offsetof(Block, index), READONLY},
      {"shared", T_BOOL, offsetof(Block, shared), 0},
      {}};
  PyType_Slot parts[] = {
      {Py_tp_members, members},
      {Py_tp_dealloc, reinterpret_cast<void*>(DeallocateBlock)},
      {}};
  PyType_Spec spec = {
      .name = "tensorplug.torch._native.Block",
      .basicsize = sizeof(Block),
      .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
      .slots = parts};
  nb::object type = Own(PyType_FromSpec(&spec));
  module.attr("Block") = type;
  block_type = reinterpret_cast<PyTypeObject*>(type.release().ptr());

  module.def("new_block", [](int index, int64_t nbytes) {
    return NewBlock(nb::none(), index, nbytes);
  });
  module.def("block_at", [](uint64_t address) {
    Block* block = BlockAt(static_cast<int64_t>(address));
    if (block == nullptr) {
      throw std::runtime_error(
          "this tensor claims to be on tp, but tensorplug did not make it");
    }
    return nb::borrow(&block->base);
  });
  module.def("make_tensor", MakeTensor);
}

}  // namespace tp::python
