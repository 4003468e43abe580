#include "interop/python/ops/run.h"

#include <string_view>
#include <vector>

#include "interop/python/base/device.h"
#include "interop/python/base/invoke.h"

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
    if (!StaysFew(elements, dim)) return false;
  }
  return true;
}

Runner::Runner(const char* name) : op_(Op(name).get()), cost_(CostOf(*op_)) {}

Runner::Cost Runner::CostOf(const TpOp& op) {
  struct Exception {
    std::string_view name;
    Cost cost;
  };
  constexpr Exception kExceptions[] = {
      {"reshape", Cost::kInputs},  // It may copy.
      {"take", Cost::kPairs},  // Each index may bring a slice as large as x.
      {"put", Cost::kPairs},          {"scatter_add", Cost::kPairs},
      {"nn.attention", Cost::kPairs}, {"repeat", Cost::kUnknown},
      {"tile", Cost::kUnknown},
  };
  const std::string_view name = op.name;
  for (const Exception& exception : kExceptions) {
    if (exception.name == name) return exception.cost;
  }
  // Such as a factorisation, a transform, or a plugin's op.
  if (name.find('.') != std::string_view::npos && !name.starts_with("nn.")) {
    return Cost::kUnknown;
  }
  if ((op.flags & TP_OP_VIEW) != 0) return Cost::kNothing;
  const bool takes_shape =
      op.num_params > 0 && op.params[0]->name == std::string_view("shape");
  return takes_shape ? Cost::kShape : Cost::kInputs;
}

inline bool Runner::IsBrief(const TpCall& call) const {
  const std::span inputs(call.inputs, call.num_inputs);
  // A call names a device only if it has no tensor to go by.
  if (call.device != nullptr) {
    return cost_ == Cost::kShape && IsCpu(call.device) &&
           HasFewElements(call.attrs[0]);
  }
  switch (cost_) {
    case Cost::kNothing:
      return IsCpu(inputs[0]->device);
    case Cost::kInputs:
      return python::IsBrief(inputs);
    case Cost::kPairs:
      return python::IsBrief(inputs) &&
             tp_num_elements(inputs[0]) * tp_num_elements(inputs[1]) <=
                 kBriefElements;
    case Cost::kShape:
      return python::IsBrief(inputs) && HasFewElements(call.attrs[0]);
    default:
      return false;
  }
}

void Runner::operator()(const TpCall& call) const {
  const auto run = [&] { return api->run(Context(), &call); };
  if (IsBrief(call)) [[likely]] {
    Invoke(true, run);
    return;
  }
  const std::vector<Tensor> held(call.inputs, call.inputs + call.num_inputs);
  Invoke(false, run);
}

Tensor Runner::operator()(std::initializer_list<const TpTensor*> inputs,
                          std::initializer_list<TpAttr> attrs) const {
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
  return InvokeForTensor(IsCpu(device) && IsBrief(tensor.get()), api->transfer,
                         tensor.get(), device, copy);
}

}  // namespace tp::python
