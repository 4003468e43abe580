#include "core/record/record.h"

#include <algorithm>

#include "core/device/registry.h"
#include "core/dispatch/convert.h"
#include "core/dispatch/dispatch.h"
#include "core/movement/transfer.h"
#include "core/program/trace.h"
#include "core/record/actions.h"
#include "core/record/writes.h"

namespace tensorplug {
namespace {

// A tape's derivatives run under the tapes outside it, so each takes stack.
constexpr size_t kMaxTapes = 64;

const TpContext* Outside(const TpContext* link) {
  return Context::FirstRecording(link->parent);
}

bool Tracks(const Tape& tape, Args inputs) {
  return std::any_of(inputs.begin(), inputs.end(), [&](const TpTensor* input) {
    return input != nullptr && input->device != nullptr &&
           tape.Tracks(*Tensor::From(input));
  });
}

StatusOr<Tensors> ExecuteAll(const Context& context, const Call& bound) {
  Call call(*bound.op);
  CopyBound(bound, call);
  TP_ASSIGN_OR_RETURN(TensorRef first, Execute(Context(&context), call));
  // A decomposition may give back an input, but a result needs its own id.
  if (std::ranges::count(bound.inputs, first.get()) != 0)
    first = first->Alias();
  return call.AllResults(std::move(first));
}

// Whether recorders are to see the op as the ops that it decomposes into.
bool SeenInParts(const Call& call, bool tracked) {
  const Row& row = call.op->row;
  if (row.decompose == nullptr) return false;
  if (row.view != nullptr && call.device->strided())
    return !IsBasicView(*call.op);
  return tracked && row.derivative.rule == nullptr &&
         (CategoryOf(call.dtype) & kInexact) != 0;
}

}  // namespace

Recorders::Recorders(const Context& context) : context_(context) {
  for (const TpContext* link = context.recording; link != nullptr;
       link = Outside(link)) {
    if (Recorder::From(link->recorder)->is_trace) {
      trace_ = static_cast<Trace*>(link->recorder);
      break;
    }
    tapes_.push_back(link);
  }
}

Status Recorders::Admit(Args inputs) const {
  if (tapes_.size() > kMaxTapes) {
    return Invalid("tapes nest deeper than the limit of {}", kMaxTapes);
  }
  for (const TpContext* link : tapes_) {
    if (std::ranges::count(tapes_, link->recorder, &TpContext::recorder) > 1) {
      return Invalid("a tape is recording inside itself");
    }
  }
  for (const TpTensor* input : inputs) {
    if (input == nullptr) continue;
    if (trace_ == nullptr) TP_RETURN_IF_ERROR(CheckNotTraced(*input));
    TP_RETURN_IF_ERROR(Refresh(context_, *Tensor::From(input)));
  }
  return OkStatus();
}

bool Recorders::Track(Args inputs) const {
  return std::any_of(tapes_.begin(), tapes_.end(), [&](const TpContext* link) {
    return Tracks(*static_cast<Tape*>(link->recorder), inputs);
  });
}

template <typename Visit>
Status Recorders::ForEachTape(Visit visit) const {
  for (auto link = tapes_.rbegin(); link != tapes_.rend(); ++link) {
    Context outer(&context_);
    outer.recording = Outside(*link);
    TP_RETURN_IF_ERROR(visit(*static_cast<Tape*>((*link)->recorder), outer));
  }
  return OkStatus();
}

Status Recorders::Tell(const Call& call,
                       std::span<const TensorRef> results) const {
  return ForEachTape([&](Tape& tape, const Context& outer) {
    return Tracks(tape, call.inputs) ? tape.Record(outer, call, results)
                                     : OkStatus();
  });
}

void Recorders::TellWrite(Tensor& written) const {
  for (const TpContext* link : tapes_) {
    static_cast<Tape*>(link->recorder)->RecordWrite(written);
  }
}

Status Recorders::TellRead(Variable& variable, Tensor& value) const {
  return ForEachTape([&](Tape& tape, const Context& outer) {
    return tape.RecordRead(outer, variable, value);
  });
}

ContextWithout::ContextWithout(const Context& context, const Recorder& recorder)
    : context_(&context) {
  for (const TpContext* link = context.recording; link != nullptr;
       link = Outside(link)) {
    if (link->recorder == &recorder) continue;
    links_.push_back(
        {.struct_size = sizeof(TpContext), .recorder = link->recorder});
  }
  for (auto link = links_.rbegin(); link != links_.rend(); ++link) {
    link->parent = std::exchange(context_.recording, &*link);
  }
}

StatusOr<TensorRef> Record(const Context& context, Call& call) {
  const Recorders recorders(context);
  TP_RETURN_IF_ERROR(recorders.Admit(call.inputs));
  if (call.op->row.writes) return RecordWrite(context, recorders, call);

  Trace* trace = recorders.trace();
  const bool tracked = recorders.Track(call.inputs);
  const bool in_parts = SeenInParts(call, tracked);
  const Trace::Blaming blaming(trace, *call.op);
  Temporaries temporaries;
  if ((trace != nullptr || tracked || in_parts) && CanHoldInputs(call)) {
    TP_RETURN_IF_ERROR(ConvertInputs(context, call, temporaries));
    if (in_parts) {
      StatusOr<TensorRef> result = Decompose(context, call);
      if (!IsDeclined(result.status())) return result;
    }
  }
  call.donated = 0;
  TP_ASSIGN_OR_RETURN(Tensors results, trace != nullptr
                                           ? trace->AddOp(context, call)
                                           : ExecuteAll(context, call));
  RememberView(call, *results[0]);
  if (tracked) TP_RETURN_IF_ERROR(recorders.Tell(call, results));
  for (size_t i = 1; i < results.size(); ++i) {
    call.more[i - 1].tensor = std::move(results[i]);
  }
  return std::move(results[0]);
}

StatusOr<TensorRef> RecordScalar(const Context& context, const Tensor& scalar,
                                 Device& device, DLDataType dtype) {
  TP_ASSIGN_OR_RETURN(const Element element,
                      ToElement(Context(&context), scalar, dtype));
  return RecordElement(context, device, element);
}

StatusOr<TensorRef> RecordElement(const Context& context, Device& device,
                                  const Element& element) {
  if (Trace* trace = Recorders(context).trace()) {
    TP_RETURN_IF_ERROR(device.CheckHolds(element.dtype));
    return trace->AddLiteral(device, element);
  }
  return Upload(Context(&context), device, element.dtype, {}, element.bytes);
}

StatusOr<TensorRef> RecordTransfer(const Context& context, Tensor& tensor,
                                   Device& device, TpCopy copy) {
  if (tensor.is_scalar()) {
    return RecordScalar(context, tensor, device, tensor.dtype);
  }
  if (tensor.device == &device && copy != TP_COPY_ALWAYS) {
    return TensorRef(&tensor);
  }
  const TpTensor* inputs[] = {&tensor};
  TP_ASSIGN_OR_RETURN(Tensors moved,
                      Act(context, Action::kTransfer, device, inputs, copy));
  return std::move(moved[0]);
}

}  // namespace tensorplug
