#include "core/record/variable.h"

#include <algorithm>
#include <mutex>

#include "core/execute/indirect.h"
#include "core/execute/transfer.h"
#include "core/record/dispatch.h"
#include "core/record/recorders.h"
#include "core/record/transaction.h"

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

bool IsMadeOfHosts(const Device& device) {
  if (!device.has_parts()) return device.is_host();
  for (size_t i = 0; i < device.num_components; ++i) {
    if (!IsMadeOfHosts(device.component(i))) return false;
  }
  return true;
}

void LetForksWaitFor(const Device& device) {
  ForkDelay::Precede(reinterpret_cast<const void*>(device.hooks->deallocate));
  for (size_t i = 0; i < device.num_components; ++i) {
    LetForksWaitFor(device.component(i));
  }
}

StatusOr<TensorRef> ReadOnlyAlias(StatusOr<Tensor*> value) {
  TP_RETURN_IF_ERROR(value.status());
  return (*value)->Alias(TP_TENSOR_COPY_ON_WRITE);
}

}  // namespace

bool ReportsLate(const Device& device) {
  if (!device.has_parts()) return device.hooks->wait != nullptr;
  for (size_t i = 0; i < device.num_components; ++i) {
    if (ReportsLate(device.component(i))) return true;
  }
  return false;
}

Status CheckComputed(const Context& context, Tensor& tensor) {
  if (tensor.is_scalar() || !ReportsLate(tensor.home())) return OkStatus();
  const TensorRef value = ValueBehind(tensor);
  return UnlessDeclined(
      value->home().Call(&TpHooks::wait, &context, value.get()));
}

StatusOr<Ref<Variable>> Variable::New(const Context& context, Tensor& value) {
  if (Recorders(context).tracer() != nullptr) {
    return Fail(TP_FAILED_PRECONDITION,
                "it would be made once, not at each call; make the variable "
                "outside the traced function");
  }
  TP_RETURN_IF_ERROR(CheckNotTraced(value));
  const Context plain(&context);
  TP_RETURN_IF_ERROR(CheckComputed(plain, value));
  TP_ASSIGN_OR_RETURN(TensorRef own, Unaliased(plain, TensorRef(&value)));
  LetForksWaitFor(own->home());
  return Ref<Variable>::Adopt(new Variable(std::move(own)));
}

Variable::Variable(TensorRef value)
    : TpVariable{.struct_size = sizeof(TpVariable),
                 .device = value->device,
                 .dtype = value->dtype},
      device_(&value->home()),
      type_(Type::Of(*value)),
      value_(std::move(value)),
      varies_(type_.varies) {
  shape = {type_.shape.data(), type_.shape.size()};
}

Type Variable::type() const {
  Type now = type_;
  now.varies = varies();
  return now;
}

StatusOr<Tensor*> Variable::Held() const {
  if (staged_) return staged_.get();
  return Committed();
}

StatusOr<Tensor*> Variable::Committed() const {
  if (value_.ok()) [[likely]] {
    return value_->get();
  }
  return Fail(TP_DATA_LOSS,
              "a variable lost its value in a call that failed while updating "
              "it; assign it again. The failure was: {}",
              std::string(value_.status().message()));
}

StatusOr<TensorRef> Variable::Snapshot(const Context& context) {
  if (turn_.IsMine()) {
    if (!hidden_) return ReadOnlyAlias(Held());
    // This is a signal's handler, within a run that will go on to overwrite.
    TP_ASSIGN_OR_RETURN(Tensor * value, Held());
    return Duplicate(Context(&context), *value);
  }
  if (const std::lock_guard lock(readers_lock_); !hidden_) {
    return ReadOnlyAlias(Committed());
  }
  const Transaction::Use use = {this, /*writes=*/false};
  Transaction transaction({&use, 1});
  TP_RETURN_IF_ERROR(transaction.Begin(context));
  return ReadOnlyAlias(Held());
}

StatusOr<TensorRef> Variable::Read(const Context& context) {
  const Recorders recorders(context);
  Tracer* tracer = recorders.tracer();
  TP_ASSIGN_OR_RETURN(TensorRef value, tracer != nullptr ? tracer->Read(*this)
                                                         : Snapshot(context));
  recorders.NotifyRead(*this, *value);
  return value;
}

// There is a `tracer` or a `transaction`, and `context` has no other recorder.
StatusOr<TensorRef> Variable::NewValue(const Context& context, Tracer* tracer,
                                       Transaction* transaction, Tensor& given,
                                       bool add) {
  Device& home = *type_.device;
  TP_RETURN_IF_ERROR(CheckBroadcastsTo(given.dims(), type_.shape));
  if (add && CategoryOf(given.dtype) > CategoryOf(dtype)) {
    return Fail(TP_UNIMPLEMENTED, "cannot add {} to a variable of {}",
                DtypeName(given.dtype), DtypeName(dtype));
  }
  TP_ASSIGN_OR_RETURN(TensorRef value,
                      RecordConvert(context, given, home, dtype));
  // On a device that shards, `update` keeps the splits of the old value.
  const bool is_plain =
      IsKnown(type_.shape) && IsKnown(value->dims()) && (add || !home.shards());
  if (!add && is_plain) {
    if (std::ranges::equal(value->dims(), type_.shape)) return value;
    return Apply<"broadcast_to">(context, home, {value.get()},
                                 {Ints(type_.shape)});
  }

  const TensorRef traced =
      tracer != nullptr ? tracer->Read(*this) : TensorRef();
  if (tracer == nullptr && !add && !Held().ok() &&
      std::ranges::equal(value->dims(), type_.shape)) {
    return value;
  }
  TP_ASSIGN_OR_RETURN(Tensor * current, traced ? traced.get() : Held());
  if (!is_plain) {
    // `update` checks that each component's part keeps its shape.
    if (add) {
      TP_ASSIGN_OR_RETURN(value,
                          Apply<"add">(context, home, {current, value.get()}));
    }
    return Apply<"update">(context, home, {current, value.get()});
  }
  return Sum(context, transaction, *current, *value);
}

StatusOr<TensorRef> Variable::Sum(const Context& context,
                                  Transaction* transaction, Tensor& current,
                                  Tensor& addend) {
  Call call(BuiltIn<"add">());
  call.inputs = {&current, &addend};
  // A component that is not a host may refuse after another has added its part.
  // A device that shards may first wait for a collective, which can time out.
  if (transaction == nullptr || !Transaction::MayOverwrite(*this) ||
      device_->shards() || (device_->has_parts() && !IsMadeOfHosts(*device_))) {
    TP_RETURN_IF_ERROR(Dispatch(context, call));
    return std::move(call.results[0].tensor);
  }
  transaction->Hide();
  call.donated = 1;
  const bool at_risk = device_->has_parts() && current.CanDonate();
  Context to_the_end(&context);
  to_the_end.RequireFinish();
  Status status = Dispatch(to_the_end, call);
  if (status.ok()) return std::move(call.results[0].tensor);
  if (at_risk || absl::IsDataLoss(status)) transaction->Lose(*this, status);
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
                        NewValue(within.get(), tracer, nullptr, value, add));
    return tracer->Write(*this, *next);
  }
  TP_RETURN_IF_ERROR(CheckComputed(plain, value));
  const Transaction::Use use = {this, /*writes=*/true};
  Transaction transaction({&use, 1});
  TP_RETURN_IF_ERROR(transaction.Begin(plain));
  TP_ASSIGN_OR_RETURN(TensorRef next,
                      NewValue(plain, nullptr, &transaction, value, add));
  if (!add) {
    TP_ASSIGN_OR_RETURN(next, Unaliased(plain, std::move(next)));
  }
  Transaction::Stage(*this, std::move(next));
  transaction.Commit();
  return OkStatus();
}

}  // namespace tensorplug
