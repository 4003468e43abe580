#include "support/host_math.h"

#include <cfloat>

namespace tp::support {

FloatLimits LimitsOf(DLDataType dtype) {
  if (dtype == kFloat16) return {0x1p-10, 0x1p-14, 0x1.ffcp15};
  if (dtype == kBfloat16) return {0x1p-7, FLT_MIN, 0x1.fep127};
  if (PartOf(dtype) == kDouble) return {DBL_EPSILON, DBL_MIN, DBL_MAX};
  return {FLT_EPSILON, FLT_MIN, FLT_MAX};
}

std::vector<Tensor> Apply(const TpOp& op, std::span<const Tensor> inputs,
                          std::span<const TpAttr> attrs, const Device& device,
                          const TpContext* context, uint64_t donated) {
  std::vector<Tensor> results(op.num_results);
  const TpCall call = {.struct_size = sizeof(TpCall),
                       .op = &op,
                       .device = device.get(),
                       .inputs = Lend(inputs).data,
                       .num_inputs = inputs.size(),
                       .attrs = attrs.data(),
                       .num_attrs = attrs.size(),
                       .results = Out(results),
                       .num_results = results.size(),
                       .donated = donated};
  Check(api->run(context, &call));
  return results;
}

Tensor Cast(const Tensor& x, DLDataType dtype) {
  static const Op astype("astype");
  return x->dtype == dtype ? x : astype({x}, {dtype});
}

Tensor Magnitudes(const Tensor& x) {
  static const Op absolute("abs");
  return absolute({Cast(x, IsInexact(x->dtype) ? Widest(x->dtype) : kDouble)});
}

Elements::Elements(const Tensor& x) {
  static const Op reshape("reshape");
  static const Op copy("copy");
  const size_t size = tp_num_bytes(x.get());
  if (size == 0) return;
  Tensor flat = reshape({x}, {-1});
  if (flat->strides[0] != 1) flat = copy({flat});
  DLManagedTensorVersioned* managed = nullptr;
  Check(api->to_dlpack(current_context, flat.get(), nullptr, &managed));
  memory_.reset(managed, managed->deleter);
  const DLTensor& view = managed->dl_tensor;
  bytes_ = {static_cast<const uint8_t*>(view.data) + view.byte_offset, size};
}

}  // namespace tp::support
