#include "core/execute/collective_hook.h"

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

#include "core/execute/activities.h"
#include "core/execute/indirect.h"
#include "core/execute/kernel.h"
#include "core/ops/table.h"

namespace tensorplug {
namespace {

// Makes the attributes of `call`, which has one input, canonical, and gives it
// the result shape of a collective over `count` such inputs. Declines what
// TpHooks.collective is never offered.
Status BindCollective(Call& call, int64_t count) {
  const std::string_view name = call.op->name;
  if (name == "all_reduce") return call.Bind();
  const bool splits = name == "reduce_scatter" || name == "all_to_all";
  const bool joins = name == "all_gather" || name == "all_to_all";
  const bool has_root = name == "broadcast_from";
  if (!(splits || joins || has_root) || call.input(0).home().composite() ||
      tp_num_elements(call.inputs[0]) <= 0) {
    return Declined();
  }
  // The op's own rules see a single part, for which the only root is 0.
  int64_t root = 0;
  if (has_root && !call.attrs.empty() && call.attrs[0].kind == TP_INT) {
    root = std::exchange(call.attrs[0].i, 0);
  }
  TP_RETURN_IF_ERROR(call.Bind());
  if (root < -count || root >= count) {
    return Fail(TP_OUT_OF_RANGE, "root {} is out of range for {} devices", root,
                count);
  }
  if (has_root) call.attrs[0].i = root < 0 ? root + count : root;
  if (splits) {
    int64_t& length = call.shape()[call.attrs[0].i];
    if (length % count != 0) return Declined();
    length /= count;
  }
  if (joins) call.shape()[call.attrs[splits ? 1 : 0].i] *= count;
  return OkStatus();
}

}  // namespace

StatusOr<Tensors> RunCollective(const Context& context, TpCall call) {
  const Tensor& first = *Tensor::From(call.inputs[0]);
  Device& device = first.home();
  const uint32_t needed =
      TP_DEVICE_THREAD_SAFE |
      (call.op == &BuiltIn<"all_reduce">() ? 0 : TP_DEVICE_ALL_COLLECTIVES);
  if (device.hooks->collective == nullptr ||
      (device.flags & needed) != needed) {
    return Declined();
  }
  Call bound(Op::From(call.op), nullptr, {call.inputs, 1},
             {call.attrs, call.num_attrs});
  TP_RETURN_IF_ERROR(BindCollective(bound, call.num_inputs));

  Tensors values;
  Tensors results;
  std::vector<TpTensor*> slots;
  for (const TpTensor* input : Args(call.inputs, call.num_inputs)) {
    TP_RETURN_IF_ERROR(CheckNotTraced(*input));
    Device& home = Tensor::From(input)->home();
    const auto is_there = [&](const TpTensor* x) { return x->device == &home; };
    if (home.hooks->collective != device.hooks->collective ||
        std::string_view(home.kind) != device.kind ||
        (home.flags & needed) != needed ||
        std::ranges::any_of(slots, is_there) || input->dtype != bound.dtype() ||
        !std::ranges::equal(ShapeOf(*input), first.dims())) {
      return Declined();
    }
    TP_RETURN_IF_ERROR(home.CheckUsable());
    TP_ASSIGN_OR_RETURN(values.emplace_back(),
                        Resolve(context, *Tensor::From(input)));
    results.push_back(Tensor::Slot(home, first.dtype, bound.shape()));
    slots.push_back(results.back().get());
  }
  const std::vector<const TpTensor*> inputs = Borrow(values);
  call.inputs = inputs.data();
  call.device = &device;
  call.attrs = bound.attrs.data();
  call.num_attrs = bound.attrs.size();
  call.results = slots.data();
  call.donated = 0;
  TP_RETURN_IF_ERROR(Measure(
      context,
      [&] { return HookActivity(RanAs::kCollective, call.op->name, call); },
      [&](const Context& inner) {
        return FillSlots(inner, {device.hooks->collective, device.state},
                         "collective", call);
      }));
  for (const TensorRef& result : results) {
    TP_RETURN_IF_ERROR(
        CheckFilled(*result, first.dtype, bound.shape(), "collective"));
  }
  return results;
}

}  // namespace tensorplug
