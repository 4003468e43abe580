// The C hooks of a device that is written in Python. Each turns its arguments
// into Python's, and calls the method of its name in tensorplug._adapter.

#include <cstring>
#include <memory>
#include <span>
#include <utility>

#include "interop/python/base/dtype.h"
#include "interop/python/base/tensor.h"
#include "interop/python/ops/arguments.h"
#include "interop/python/plugin/bridge.h"

namespace tp::python::hooks {
namespace {

using Handle = Bridge::Handle;

Bridge& BridgeOf(void* state) { return *static_cast<Bridge*>(state); }

Handle* HandleOf(const TpTensor* tensor) {
  return tensor != nullptr ? static_cast<Handle*>(tensor->payload) : nullptr;
}

nb::object PayloadOf(const TpTensor* tensor) {
  return tensor != nullptr ? HandleOf(tensor)->object : nb::none();
}

nb::object TypeOf(const TpTensor* tensor) {
  if (tensor == nullptr) return nb::none();
  return nb::make_tuple(WrapShape(ShapeOf(*tensor)), Wrap(tensor->dtype));
}

template <typename Item, typename Convert>
nb::list Each(const Item* items, size_t count, Convert convert) {
  nb::list list;
  for (const Item& item : std::span(items, count)) list.append(convert(item));
  return list;
}

nb::list ListOf(const int32_t* ids, size_t count) {
  return Each(ids, count, [](int32_t id) {
    return id == TP_NO_VALUE ? nb::none() : nb::cast(id);
  });
}

nb::dict AttrsOf(const TpOp* op, const TpAttr* attrs) {
  nb::dict named;
  if (op == nullptr) return named;
  for (const TpParam* param : std::span(op->params, op->num_params)) {
    if (param->kind >= TP_OPERAND) continue;
    named[param->name] = WrapAttr(attrs[param->position]);
  }
  return named;
}

// The arguments of the adapter's `Call`.
nb::tuple CallFields(const TpCall& call, uint64_t profiled = 0) {
  return nb::make_tuple(
      call.op != nullptr ? call.op->name : "program",
      Each(call.inputs, call.num_inputs, TypeOf), AttrsOf(call.op, call.attrs),
      Each(call.results, call.num_results, TypeOf), call.donated, profiled);
}

// A copy, since the method may keep it.
nb::object CopyOf(const void* host, size_t size) {
  nb::object bytes = Own(PyByteArray_FromStringAndSize("", 0));
  Require(PyByteArray_Resize(bytes.ptr(), static_cast<Py_ssize_t>(size)) == 0);
  if (size > 0) std::memcpy(PyByteArray_AS_STRING(bytes.ptr()), host, size);
  return bytes;
}

void CopyOut(nb::handle bytes, void* host, size_t size) {
  Py_buffer view;
  Require(PyObject_GetBuffer(bytes.ptr(), &view, PyBUF_SIMPLE) == 0);
  const bool fits = std::cmp_equal(view.len, size);
  if (fits && size > 0) std::memcpy(host, view.buf, size);
  PyBuffer_Release(&view);
  if (!fits) throw Error(TP_INTERNAL, "a copy has the wrong number of bytes");
}

TpError* CopyToDevice(void* state, const TpContext* context, const void* host,
                      TpTensor* result) {
  return InPython(context, [&] {
    Bridge& bridge = BridgeOf(state);
    result->payload = new Handle{
        &bridge,
        bridge.Call("copy_to_device", CopyOf(host, tp_num_bytes(result)),
                    TypeOf(result)),
        "copy_to_device"};
  });
}

TpError* CopyFromDevice(void* state, const TpContext* context,
                        const TpTensor* tensor, void* host) {
  return InPython(context, [&] {
    CopyOut(BridgeOf(state).Call("copy_from_device", PayloadOf(tensor),
                                 TypeOf(tensor), HandleOf(tensor)->maker),
            host, tp_num_bytes(tensor));
  });
}

TpError* ReadRange(void* state, const TpContext* context,
                   const TpTensor* tensor, size_t offset, size_t size,
                   void* host) {
  return InPython(context, [&] {
    CopyOut(BridgeOf(state).Call("read_range", PayloadOf(tensor),
                                 Wrap(tensor->dtype), offset, size),
            host, size);
  });
}

TpError* WriteRange(void* state, const TpContext* context,
                    const TpTensor* tensor, size_t offset, size_t size,
                    const void* host) {
  return InPython(context, [&] {
    BridgeOf(state).Call("write_range", PayloadOf(tensor), Wrap(tensor->dtype),
                         offset, CopyOf(host, size));
  });
}

TpError* Summarize(void* state, const TpContext* context,
                   const TpTensor* tensor, TpSink sink) {
  return InPython(context, [&] {
    const nb::bytes text(BridgeOf(state).Call("summarize", PayloadOf(tensor)));
    sink.write(sink.state, text.c_str());
  });
}

TpError* Wait(void* state, const TpContext* context, const TpTensor* tensor) {
  return InPython(context,
                  [&] { BridgeOf(state).Call("wait", PayloadOf(tensor)); });
}

TpError* Memory(void* state, TpMemory* memory) {
  return InPython(nullptr, [&] {
    const nb::object figures = BridgeOf(state).Call("memory");
    memory->in_use = nb::cast<int64_t>(figures[0]);
    memory->cached = nb::cast<int64_t>(figures[1]);
    memory->limit = nb::cast<int64_t>(figures[2]);
  });
}

TpError* ReportTimings(void* state, const TpContext* context) {
  return InPython(context, [&] {
    for (const nb::handle pair : BridgeOf(state).Call("report_timings")) {
      const TpTiming timing = {.struct_size = sizeof timing,
                               .call = nb::cast<uint64_t>(pair[0]),
                               .duration = nb::cast<int64_t>(pair[1])};
      api->profile_add(&timing);
    }
  });
}

// The payload of an input or of an earlier result that is `object`, or null.
Handle* SharedWith(const TpCall& call, nb::handle object) {
  const auto has_it = [&](const TpTensor* tensor) {
    return HandleOf(tensor) != nullptr && HandleOf(tensor)->object.is(object);
  };
  for (const TpTensor* input : std::span(call.inputs, call.num_inputs)) {
    if (has_it(input)) return HandleOf(input);
  }
  for (const TpTensor* slot : std::span(call.results, call.num_results)) {
    if (has_it(slot)) return HandleOf(slot);
  }
  return nullptr;
}

// A kernel, and an executable's `run`.
TpError* Compute(void* state, const TpContext* context, const TpCall* call) {
  return InPython(context, [&] {
    const Handle& kernel = *static_cast<Handle*>(state);
    const nb::object results =
        kernel.bridge->Call("compute", kernel.object,
                            Each(call->inputs, call->num_inputs, PayloadOf),
                            CallFields(*call, context->profiled));
    for (size_t i = 0; i < call->num_results; ++i) {
      TpTensor& slot = *call->results[i];
      const nb::object payload = results[i][0];
      slot.payload = SharedWith(*call, payload);
      if (slot.payload == nullptr) {
        slot.payload =
            new Handle{kernel.bridge, payload,
                       call->op != nullptr ? call->op->name : "program"};
      }
      for (int32_t axis = 0; axis < slot.rank; ++axis) {
        if (slot.shape[axis] != TP_UNKNOWN_DIM) continue;
        slot.shape[axis] = nb::cast<int64_t>(results[i][1][axis]);
      }
    }
  });
}

TpError* FindKernel(void* state, const TpOp* op, DLDataType operands,
                    DLDataType result, TpKernel* kernel, void** kernel_state) {
  return InPython(nullptr, [&] {
    Bridge& bridge = BridgeOf(state);
    *kernel_state = bridge.KeepKernel(
        bridge.Call("find_kernel", op->name, Wrap(operands), Wrap(result)));
    *kernel = Compute;
  });
}

TpError* Supports(void* state, const TpCall* call) {
  return InPython(nullptr, [&] {
    if (!nb::cast<bool>(BridgeOf(state).Call("supports", CallFields(*call)))) {
      throw Error(TP_DECLINED, "the device does not compile it");
    }
  });
}

TpError* Compile(void* state, const TpContext* context,
                 const TpProgram* program, TpExecutable* result) {
  const auto value = [](const TpValue* x) {
    return nb::make_tuple(
        nb::make_tuple(WrapShape(ShapeOf(*x)), Wrap(x->dtype)),
        x->literal != nullptr ? CopyOf(x->literal, x->dtype.bits / 8)
                              : nb::none());
  };
  const auto node = [](const TpNode* x) {
    return nb::make_tuple(x->op->name, ListOf(x->inputs, x->num_inputs),
                          AttrsOf(x->op, x->attrs), x->result,
                          x->op->num_results,
                          Own(PyUnicode_FromFormat("%s", x->origin)));
  };
  return InPython(context, [&] {
    Bridge& bridge = BridgeOf(state);
    result->state = new Handle{
        &bridge, bridge.Call("compile",
                             Each(program->values, program->num_values, value),
                             program->num_args,
                             Each(program->nodes, program->num_nodes, node),
                             ListOf(program->results, program->num_results))};
    result->run = Compute;
    result->release = [](void* self) {
      auto* executable = static_cast<Handle*>(self);
      executable->bridge->Release(executable);
    };
  });
}

void Deallocate(void* state, void* payload) {
  BridgeOf(state).Release(static_cast<Handle*>(payload));
}

void Close(void* state) {
  api->error_free(InPython(nullptr, [&] {
    const std::unique_ptr<Bridge> bridge(&BridgeOf(state));
    bridge->Call("close");
  }));
}

}  // namespace
}  // namespace tp::python::hooks

namespace tp::python {

TpHooks HooksForMethods(nb::handle methods) {
  const auto optional = [&](const char* name, auto hook) {
    const bool has =
        PySequence_Contains(methods.ptr(), nb::str(name).ptr()) > 0;
    return has ? hook : nullptr;
  };
  return {.struct_size = sizeof(TpHooks),
          .copy_to_device = hooks::CopyToDevice,
          .copy_from_device = hooks::CopyFromDevice,
          .deallocate = hooks::Deallocate,
          .summarize = optional("summarize", hooks::Summarize),
          .find_kernel = optional("find_kernel", hooks::FindKernel),
          .wait = optional("wait", hooks::Wait),
          .supports = optional("supports", hooks::Supports),
          .compile = optional("compile", hooks::Compile),
          .memory = optional("memory", hooks::Memory),
          .close = hooks::Close,
          .read_range = optional("read_range", hooks::ReadRange),
          .write_range = optional("write_range", hooks::WriteRange),
          .report_timings = optional("report_timings", hooks::ReportTimings)};
}

}  // namespace tp::python
