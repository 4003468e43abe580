#include "interop/python/call.h"

#include <unistd.h>

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "interop/python/device.h"
#include "interop/python/tensor.h"

namespace tp::python {
namespace {

// Some tens of microseconds of work. Giving the GIL up for less would let a
// busy thread keep it for a whole switch interval, five milliseconds, per op.
constexpr int64_t kBriefElements = 1 << 14;

// Whether the op costs the same at any size on the CPU. `reshape` may copy, and
// the other two decompose into views.
bool IsFreeView(const TpOp* op) {
  static const TpOp* const kReshape = FindOp("reshape");
  static const TpOp* const kSelect = FindOp("select");
  static const TpOp* const kTranspose = FindOp("matrix_transpose");
  return (op->flags & TP_OP_VIEW) != 0 ? op != kReshape
                                       : op == kSelect || op == kTranspose;
}

bool IsBrief(const TpCall& call) {
  // With no tensor to go by, the attributes decide the size.
  if (call.device != nullptr) return false;
  if (!python::IsBrief({call.inputs, call.num_inputs})) {
    return IsFreeView(call.op) && IsCpu(call.inputs[0]->device);
  }
  static const TpOp* const kRepeat = FindOp("repeat");
  static const TpOp* const kTile = FindOp("tile");
  if (call.op == kRepeat || call.op == kTile) return false;
  // Each index may bring a slice as large as the whole input.
  static const TpOp* const kTake = FindOp("take");
  return call.op != kTake ||
         tp_num_elements(call.inputs[0]) * tp_num_elements(call.inputs[1]) <=
             kBriefElements;
}

nb::dict FallbackCounts() {
  struct Row {
    std::string op;
    std::string device;
    int64_t count;
  };
  std::vector<Row> rows;
  Check(api->fallback_list(
      [](void* state, const char* op, const char* device, int64_t count) {
        static_cast<std::vector<Row>*>(state)->push_back({op, device, count});
      },
      &rows));
  nb::dict counts;
  for (const Row& row : rows) {
    counts[nb::make_tuple(row.op.c_str(), row.device.c_str())] = row.count;
  }
  return counts;
}

}  // namespace

bool IsBrief(std::span<const TpTensor* const> inputs) {
  int32_t rank = 0;
  for (const TpTensor* input : inputs) {
    if (input == nullptr || input->device == nullptr) continue;
    if (!IsCpu(input->device)) return false;
    rank = std::max(rank, input->rank);
  }
  int64_t elements = 1;
  for (int32_t back = 1; back <= rank; ++back) {
    int64_t dim = 1;
    for (const TpTensor* input : inputs) {
      if (input != nullptr && input->rank >= back) {
        dim = std::max(dim, input->shape[input->rank - back]);
      }
    }
    if (dim > kBriefElements) return false;
    elements *= dim;
    if (elements > kBriefElements) return false;
  }
  return true;
}

void AcquireOrPark(void (*acquire)(void*), void* argument) {
  try {
    acquire(argument);
  } catch (...) {
    while (true) pause();
  }
}

Gil::Gil() {
  AcquireOrPark(
      [](void* state) {
        *static_cast<PyGILState_STATE*>(state) = PyGILState_Ensure();
      },
      &state_);
}

const TpOp* FindOp(const char* name) { return Op(name).get(); }

void Run(const TpCall& call) {
  const auto run = [&] { return api->run(Context(), &call); };
  if (IsBrief(call)) [[likely]] {
    Invoke(true, run);
    return;
  }
  const std::vector<Tensor> held(call.inputs, call.inputs + call.num_inputs);
  Invoke(false, run);
}

Tensor Run(const TpOp* op, std::initializer_list<const TpTensor*> inputs,
           std::initializer_list<TpAttr> attrs) {
  Tensor result;
  Run({.struct_size = sizeof(TpCall),
       .op = op,
       .inputs = inputs.begin(),
       .num_inputs = inputs.size(),
       .attrs = attrs.begin(),
       .num_attrs = attrs.size(),
       .results = result.out(),
       .num_results = 1});
  return result;
}

Tensor Transfer(const Tensor& tensor, TpDevice* device, TpCopy copy) {
  if (tensor->device == device && copy != TP_COPY_ALWAYS) return tensor;
  Tensor result;
  Invoke(IsCpu(device) && IsBrief(tensor.get()), [&] {
    return api->transfer(Context(), tensor.get(), device, copy, result.out());
  });
  return result;
}

std::vector<Tensor> ToTensors(nb::handle values, const char* caller) {
  std::vector<Tensor> tensors;
  for (const nb::handle value : values) {
    tensors.push_back(ToTensor(value, caller));
  }
  return tensors;
}

nb::list WrapAll(std::span<Tensor> tensors) {
  nb::list objects;
  for (Tensor& tensor : tensors) objects.append(Wrap(std::move(tensor)));
  return objects;
}

TpCopy ToCopy(nb::handle copy) {
  if (copy.is_none()) return TP_COPY_IF_NEEDED;
  if (copy.is(Py_True)) return TP_COPY_ALWAYS;
  if (copy.is(Py_False)) return TP_COPY_NEVER;
  Raise(PyExc_TypeError,
        "copy must be True, False or None, not " + TypeName(copy));
}

void BindCalls(nb::module_& module) {
  thread_local std::vector<TpFallback> outer;
  module.def("push_fallback", [](bool allowed) {
    outer.push_back(Context()->fallback);
    Context()->fallback = allowed ? TP_FALLBACK_ALLOW : TP_FALLBACK_FORBID;
  });
  module.def("pop_fallback", [] {
    if (outer.empty()) {
      Raise(PyExc_RuntimeError, "fallback: the block began on another thread");
    }
    Context()->fallback = outer.back();
    outer.pop_back();
  });
  module.def("fallback_counts", FallbackCounts);
  module.def("profile_start", [] { Check(api->profile_start()); });
  module.def("profile_stop", [] {
    std::string trace;
    Invoke(false, [&] { return api->profile_stop(SinkTo(trace)); });
    return nb::bytes(trace.data(), trace.size());
  });
}

}  // namespace tp::python
