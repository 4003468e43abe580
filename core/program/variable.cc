#include "core/program/variable.h"

#include <algorithm>

#include "core/dispatch/convert.h"
#include "core/dispatch/dispatch.h"
#include "core/movement/transfer.h"
#include "core/program/trace.h"
#include "core/record/record.h"

namespace tensorplug {
namespace {

// The value, where nothing can write to it.
StatusOr<TensorRef> Secluded(const Context& context, TensorRef value) {
  if (value->CanDonate() ||
      (!value->home().strided() && !value->is_foreign())) {
    return value;
  }
  return Transfer(context, *value, value->home(), TP_COPY_ALWAYS);
}

}  // namespace

StatusOr<Ref<Variable>> Variable::New(const Context& context, Tensor& value) {
  if (Recorders(context).trace() != nullptr) {
    return Fail(TP_FAILED_PRECONDITION,
                "it would be made once, not at each call; make the variable "
                "outside the traced function");
  }
  TP_RETURN_IF_ERROR(CheckNotTraced(value));
  TP_ASSIGN_OR_RETURN(TensorRef own,
                      Secluded(Context(&context), TensorRef(&value)));
  return Ref<Variable>::Adopt(new Variable(std::move(own)));
}

Variable::Variable(TensorRef value)
    : TpVariable{.struct_size = sizeof(TpVariable),
                 .device = value->device,
                 .dtype = value->dtype},
      type_(Type::Of(*value)) {
  shape = {type_.shape.data(), type_.shape.size()};
  Hold(std::move(value));
}

Type Variable::type() const {
  Type now = type_;
  now.varies = varies_;
  return now;
}

StatusOr<Tensor*> Variable::Held() const {
  if (value_.ok()) [[likely]] {
    return value_->get();
  }
  return Fail(TP_DATA_LOSS,
              "a variable lost its value in a call that failed while updating "
              "it; assign it again. The failure was: {}",
              std::string(value_.status().message()));
}

void Variable::Hold(TensorRef value) {
  varies_ = value->varies;
  value_ = std::move(value);
}

void Variable::Lose(const Status& cause) { value_ = cause; }

StatusOr<TensorRef> Variable::Snapshot() {
  const std::lock_guard lock(mutex_);
  TP_ASSIGN_OR_RETURN(Tensor * value, Held());
  return value->Alias(TP_TENSOR_COPY_ON_WRITE);
}

StatusOr<TensorRef> Variable::Read(const Context& context) {
  const Recorders recorders(context);
  Trace* trace = recorders.trace();
  TP_ASSIGN_OR_RETURN(TensorRef value,
                      trace != nullptr ? trace->Read(*this) : Snapshot());
  TP_RETURN_IF_ERROR(recorders.TellRead(*this, *value));
  return value;
}

// `context` has no recorder but `trace`.
StatusOr<TensorRef> Variable::NewValue(const Context& context, Trace* trace,
                                       Tensor& given, bool add) {
  Device& home = *type_.device;
  TP_RETURN_IF_ERROR(CheckBroadcastsTo(given.dims(), type_.shape));
  if (add && CategoryOf(given.dtype) > CategoryOf(dtype)) {
    return Fail(TP_UNIMPLEMENTED, "cannot add {} to a variable of {}",
                DtypeName(given.dtype), DtypeName(dtype));
  }
  TP_ASSIGN_OR_RETURN(TensorRef value, Convert(context, given, home, dtype));
  const bool known = IsKnown(type_.shape) && IsKnown(value->dims());
  if (!add && known) {
    if (std::ranges::equal(value->dims(), type_.shape)) return value;
    return Apply<"broadcast_to">(context, home, {value.get()},
                                 {Ints(type_.shape)});
  }

  const TensorRef traced = trace != nullptr ? trace->Read(*this) : TensorRef();
  if (trace == nullptr && !add && !value_.ok() &&
      std::ranges::equal(value->dims(), type_.shape)) {
    return value;
  }
  TP_ASSIGN_OR_RETURN(Tensor * current, traced ? traced.get() : Held());
  if (!known) {
    // Only `update` holds each component to the shape that it has.
    if (add) {
      TP_ASSIGN_OR_RETURN(value,
                          Apply<"add">(context, home, {current, value.get()}));
    }
    return Apply<"update">(context, home, {current, value.get()});
  }
  Call call(BuiltIn<"add">());
  call.inputs = {current, value.get()};
  call.donated = 1;
  const bool at_risk = home.composite() && current->CanDonate();
  StatusOr<TensorRef> sum = Dispatch(context, call);
  // The other components may have added theirs in place.
  if (!sum.ok() && at_risk) Lose(sum.status());
  return sum;
}

Status Variable::Assign(const Context& context, Tensor& value, bool add) {
  const Recorders recorders(context);
  const TpTensor* inputs[] = {&value};
  TP_RETURN_IF_ERROR(recorders.Admit(inputs));
  const Context plain(&context);
  if (Trace* trace = recorders.trace()) {
    const ContextWith within(plain, *trace);
    TP_ASSIGN_OR_RETURN(const TensorRef next,
                        NewValue(within.get(), trace, value, add));
    return trace->Write(*this, *next);
  }
  const std::lock_guard lock(mutex_);
  TP_ASSIGN_OR_RETURN(TensorRef next, NewValue(plain, nullptr, value, add));
  if (!add) {
    TP_ASSIGN_OR_RETURN(next, Secluded(plain, std::move(next)));
  }
  Hold(std::move(next));
  return OkStatus();
}

}  // namespace tensorplug
