#include "core/ops/call.h"

namespace tensorplug {

Call::Call(const Op& op, Device* device, Args given_inputs,
           std::span<const TpAttr> given_attrs)
    : op(&op), device(device) {
  for (const TpTensor* input : given_inputs) inputs.push_back(input);
  for (const TpAttr& attr : given_attrs) attrs.push_back(attr);
  results.emplace_back();
}

Call::Call(const Call& bound)
    : op(bound.op),
      device(bound.device),
      inputs(bound.inputs),
      attrs(bound.attrs),
      results(bound.results),
      callback(bound.callback),
      operands(bound.operands),
      varies(bound.varies) {}

Call::~Call() = default;

void Call::AddResult(DLDataType dtype, Dims shape) {
  results.push_back({{.dtype = dtype, .shape = std::move(shape)}});
}

void Call::SetInts(size_t attr, Dims values) {
  if (lists_.empty()) lists_.resize(attrs.size());
  lists_[attr] = std::move(values);
  attrs[attr] = tp::Attr(Ints(lists_[attr]));
}

Status Call::SetResult(StatusOr<TensorRef> tensor) {
  TP_ASSIGN_OR_RETURN(results[0].tensor, std::move(tensor));
  return OkStatus();
}

Status Call::SetResults(StatusOr<Tensors> tensors) {
  for (size_t i = 0; tensors.ok() && i < results.size(); ++i) {
    results[i].tensor = std::move((*tensors)[i]);
  }
  return tensors.status();
}

Tensors Call::TakeResults() {
  Tensors tensors;
  for (Result& result : results) tensors.push_back(std::move(result.tensor));
  return tensors;
}

TpCall Call::Exposed(TpTensor** slots) const {
  return {.struct_size = sizeof(TpCall),
          .op = op,
          .device = device,
          .inputs = inputs.data(),
          .num_inputs = inputs.size(),
          .attrs = attrs.data(),
          .num_attrs = attrs.size(),
          .results = slots,
          .num_results = slots != nullptr ? results.size() : 0,
          .donated = donated};
}

StatusOr<TensorRef> RunOp(Runner run, const Context& context, const Op& op,
                          Device& device,
                          std::initializer_list<const TpTensor*> inputs,
                          std::initializer_list<tp::Attr> attrs) {
  Call call(op, &device, inputs);
  for (const TpAttr& attr : attrs) call.attrs.push_back(attr);
  TP_RETURN_IF_ERROR(run(context, call));
  return std::move(call.results[0].tensor);
}

}  // namespace tensorplug
