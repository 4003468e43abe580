#include "core/ops/call.h"

namespace tensorplug {

Call::Call(const Call& bound)
    : op(bound.op),
      device(bound.device),
      inputs(bound.inputs),
      attrs(bound.attrs),
      results(bound.results),
      callback(bound.callback),
      operands(bound.operands),
      varies(bound.varies),
      narrow_indices(bound.narrow_indices) {}

void Call::AddResult(DLDataType dtype, Dims shape) {
  results.emplace_back(Type{.dtype = dtype, .shape = std::move(shape)});
}

void Call::SetInts(size_t attr, Ints values) {
  if (values.size() > std::size(words_) - num_words_) {
    attrs[attr] = tp::Attr(Ints(more_lists_.emplace_front(ToDims(values))));
    return;
  }
  const Ints copy(words_ + num_words_, values.size());
  for (const int64_t word : values) words_[num_words_++] = word;
  attrs[attr] = tp::Attr(copy);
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

StatusOr<TensorRef> RunOp(Runner run, const Context& context, const Op& op,
                          Device& device,
                          std::initializer_list<const TpTensor*> inputs,
                          std::initializer_list<tp::Attr> attrs) {
  Call call(op, &device, inputs);
  for (const TpAttr& attr : attrs) call.attrs.push_back(attr);
  TP_RETURN_IF_ERROR(run(context, call));
  return std::move(call.results[0].tensor);
}

Status Overwrite(Runner run, const Context& context, const Op& op, TensorRef& x,
                 Args others, std::span<const TpAttr> attrs) {
  Call call(op, &x->home(), others, attrs);
  call.inputs.insert(call.inputs.begin(), x.get());
  call.donated = 1;
  TP_RETURN_IF_ERROR(run(context, call));
  x = std::move(call.results[0].tensor);
  return OkStatus();
}

}  // namespace tensorplug
