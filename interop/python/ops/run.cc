#include "interop/python/ops/run.h"

#include <absl/container/inlined_vector.h>

#include "interop/python/base/device.h"
#include "interop/python/base/invoke.h"
#include "interop/python/base/open_tapes.h"

namespace tp::python {
namespace {

// Some tens of microseconds of work. Giving the GIL up for less would let a
// busy thread keep it for a whole switch interval, five milliseconds, per op.
constexpr int64_t kBriefElements = 1 << 14;

// Multiplies `elements` by `dim`, and says whether they are still few.
bool StaysFew(int64_t& elements, int64_t dim) {
  return !__builtin_mul_overflow(elements, dim, &elements) &&
         elements <= kBriefElements;
}

[[gnu::noinline]] void RunAndReport(const TpCall& call, bool brief) {
  const absl::InlinedVector<Tensor, 4> held(call.inputs,
                                            call.inputs + call.num_inputs);
  const TpMissedCall missed = {.op = call.op, .inputs = Lend(held)};
  if ((call.op->flags & TP_OP_PURE) == 0 && !held.empty()) {
    // The other tapes know the target by its value, which a write under a tape
    // of this thread replaces.
    Tensor target = held[0];
    Report(missed, {&target, 1});
  }
  Invoke(brief, [&] { return api->run(Context(), &call); });
  if (num_open_tapes != 0)
    ReportToOtherTapes(missed, {call.results, call.num_results});
}

bool HasFewElements(const TpAttr& shape) {
  if (shape.kind == TP_INT) return shape.i <= kBriefElements;
  int64_t elements = 1;
  return shape.kind == TP_INTS &&
         std::ranges::all_of(IntsOf(shape), [&](int64_t dim) {
           return StaysFew(elements, dim);
         });
}

}  // namespace

bool IsBrief(std::span<const TpTensor* const> inputs) {
  int32_t rank = 0;
  for (const TpTensor* input : inputs) {
    if (input == nullptr || input->device == nullptr) continue;
    if (!IsHostDevice(input->device)) return false;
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
    if (!StaysFew(elements, dim)) return false;
  }
  return true;
}

Runner::Runner(const char* name) : op_(Op(name).get()) {}

inline bool Runner::IsBrief(const TpCall& call) const {
  const std::span inputs(call.inputs, call.num_inputs);
  // A call names a device only if it has no tensor to go by.
  if (call.device != nullptr) {
    return op_->cost == TP_COST_SHAPE && IsHostDevice(call.device) &&
           HasFewElements(call.attrs[0]);
  }
  switch (op_->cost) {
    case TP_COST_VIEW:
      return IsHostDevice(inputs[0]->device);
    case TP_COST_INPUTS:
      return python::IsBrief(inputs);
    case TP_COST_PAIRS:
      return python::IsBrief(inputs) &&
             tp_num_elements(inputs[0]) * tp_num_elements(inputs[1]) <=
                 kBriefElements;
    case TP_COST_SHAPE:
      return python::IsBrief(inputs) && HasFewElements(call.attrs[0]);
    default:
      return false;
  }
}

void Runner::operator()(const TpCall& call) const {
  const bool brief = IsBrief(call);
  if (brief && num_open_tapes == 0) [[likely]] {
    Invoke(true, [&] { return api->run(Context(), &call); });
  } else {
    RunAndReport(call, brief);
  }
}

Tensor Runner::operator()(std::initializer_list<const TpTensor*> inputs,
                          std::initializer_list<Attr> attrs) const {
  Tensor result;
  (*this)(TpCall{.struct_size = sizeof(TpCall),
                 .op = op_,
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
  return Reported(tensor,
                  InvokeForTensor(IsHostDevice(device) && IsBrief(tensor.get()),
                                  api->transfer, tensor.get(), device, copy));
}

}  // namespace tp::python
