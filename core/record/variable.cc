#include "core/record/variable.h"

#include <algorithm>

#include "core/execute/indirect.h"
#include "core/execute/transfer.h"
#include "core/record/dispatch.h"
#include "core/record/recorders.h"

namespace tensorplug {
namespace {

// The value, or a copy of it if a write to another tensor could change it.
StatusOr<TensorRef> Unaliased(const Context& context, TensorRef value) {
  TP_ASSIGN_OR_RETURN(value, Resolve(context, *value));
  if (value->CanDonate() || (!value->home().strided() && !value->IsExposed())) {
    return value;
  }
  return Transfer(context, *value, value->home(), TP_COPY_ALWAYS);
}

}  // namespace

StatusOr<Ref<Variable>> Variable::New(const Context& context, Tensor& value) {
  if (Recorders(context).tracer() != nullptr) {
    return Fail(TP_FAILED_PRECONDITION,
                "it would be made once, not at each call; make the variable "
                "outside the traced function");
  }
  TP_RETURN_IF_ERROR(CheckNotTraced(value));
  TP_ASSIGN_OR_RETURN(TensorRef own,
                      Unaliased(Context(&context), TensorRef(&value)));
  return Ref<Variable>::Adopt(new Variable(std::move(own)));
}

Variable::Variable(TensorRef value)
    : TpVariable{.struct_size = sizeof(TpVariable),
                 .device = value->device,
                 .dtype = value->dtype},
      device_(&value->home()),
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
  Tracer* tracer = recorders.tracer();
  TP_ASSIGN_OR_RETURN(TensorRef value,
                      tracer != nullptr ? tracer->Read(*this) : Snapshot());
  recorders.NotifyRead(*this, *value);
  return value;
}

// `context` has no recorder but `tracer`.
StatusOr<TensorRef> Variable::NewValue(const Context& context, Tracer* tracer,
                                       Tensor& given, bool add) {
  Device& home = *type_.device;
  TP_RETURN_IF_ERROR(CheckBroadcastsTo(given.dims(), type_.shape));
  if (add && CategoryOf(given.dtype) > CategoryOf(dtype)) {
    return Fail(TP_UNIMPLEMENTED, "cannot add {} to a variable of {}",
                DtypeName(given.dtype), DtypeName(dtype));
  }
  TP_ASSIGN_OR_RETURN(TensorRef value,
                      RecordConvert(context, given, home, dtype));
  const bool known = IsKnown(type_.shape) && IsKnown(value->dims());
  if (!add && known) {
    if (std::ranges::equal(value->dims(), type_.shape)) return value;
    return Apply<"broadcast_to">(context, home, {value.get()},
                                 {Ints(type_.shape)});
  }

  const TensorRef traced =
      tracer != nullptr ? tracer->Read(*this) : TensorRef();
  if (tracer == nullptr && !add && !value_.ok() &&
      std::ranges::equal(value->dims(), type_.shape)) {
    return value;
  }
  TP_ASSIGN_OR_RETURN(Tensor * current, traced ? traced.get() : Held());
  if (!known) {
    // `update` checks that each component's part keeps its shape.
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
  Status status = Dispatch(context, call);
  if (status.ok()) return std::move(call.results[0].tensor);
  // The other components may have added theirs in place.
  if (at_risk) Lose(status);
  return status;
}

Status Variable::Assign(const Context& context, Tensor& value, bool add) {
  const Recorders recorders(context);
  const TpTensor* inputs[] = {&value};
  TP_RETURN_IF_ERROR(recorders.PrepareInputs(inputs));
  const Context plain(&context);
  if (Tracer* tracer = recorders.tracer()) {
    const ContextWith within(plain, *tracer);
    TP_ASSIGN_OR_RETURN(const TensorRef next,
                        NewValue(within.get(), tracer, value, add));
    return tracer->Write(*this, *next);
  }
  const std::lock_guard lock(mutex_);
  TP_ASSIGN_OR_RETURN(TensorRef next, NewValue(plain, nullptr, value, add));
  if (!add) {
    TP_ASSIGN_OR_RETURN(next, Unaliased(plain, std::move(next)));
  }
  Hold(std::move(next));
  return OkStatus();
}

}  // namespace tensorplug
