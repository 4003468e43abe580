#include "core/dispatch/collective.h"

#include <algorithm>
#include <span>

#include "core/base/profile.h"
#include "core/dispatch/bind.h"
#include "core/ops/table.h"

namespace tensorplug {

StatusOr<Tensors> RunCollective(const Context& context, TpCall call) {
  const std::span inputs(call.inputs, call.num_inputs);
  const Tensor& first = *Tensor::From(inputs[0]);
  Device& device = first.home();
  if (call.op != &BuiltIn<"all_reduce">() ||
      device.hooks->collective == nullptr) {
    return Declined();
  }
  // Binding it for one part makes the attributes canonical.
  Call bound(Op::From(call.op));
  bound.inputs = {&first};
  bound.attrs.assign(call.attrs, call.attrs + call.num_attrs);
  TP_RETURN_IF_ERROR(Bind(bound));

  Tensors results;
  std::vector<TpTensor*> slots;
  for (const TpTensor* input : inputs) {
    TP_RETURN_IF_ERROR(CheckNotTraced(*input));
    Device& home = Tensor::From(input)->home();
    const auto is_there = [&](const TpTensor* x) { return x->device == &home; };
    if (home.hooks->collective != device.hooks->collective ||
        std::string_view(home.kind) != device.kind ||
        (home.flags & TP_DEVICE_THREAD_SAFE) == 0 ||
        std::ranges::any_of(slots, is_there) || input->dtype != bound.dtype ||
        !std::ranges::equal(ShapeOf(*input), first.dims())) {
      return Declined();
    }
    TP_RETURN_IF_ERROR(home.CheckUsable());
    results.push_back(Tensor::Slot(home, first.dtype, first.dims()));
    slots.push_back(results.back().get());
  }
  call.device = &device;
  call.attrs = bound.attrs.data();
  call.num_attrs = bound.attrs.size();
  call.results = slots.data();
  call.donated = 0;
  const Span span("collective", call.op->name, device);
  const Status status = device.Call(&TpHooks::collective, &context, &call);
  bool shared = false;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (slots[i]->payload == nullptr ||
        slots[i]->payload != inputs[i]->payload) {
      continue;
    }
    results[i]->ShareWith(*Tensor::From(inputs[i]));
    shared = true;
  }
  TP_RETURN_IF_ERROR(status);
  if (shared && device.strided()) {
    return Blame(device, "collective", "returned the payload of an input");
  }
  for (const TensorRef& result : results) {
    TP_RETURN_IF_ERROR(
        CheckFilled(*result, first.dtype, first.dims(), "collective"));
  }
  return results;
}

}  // namespace tensorplug
