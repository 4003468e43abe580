#include "core/record/recorders.h"

#include <algorithm>

namespace tensorplug {
namespace {

// A tape's derivatives run under the tapes outside it, so each takes stack.
constexpr size_t kMaxTapes = 64;

const TpContext* Outside(const TpContext* link) {
  return Context(link->parent, kRecorded).recording;
}

bool Tracks(const Tape& tape, Args inputs) {
  return std::ranges::any_of(inputs, [&](const TpTensor* input) {
    return input != nullptr && input->device != nullptr &&
           tape.Tracks(*Tensor::From(input));
  });
}

}  // namespace

Recorders::Recorders(const Context& context) : context_(context) {
  for (const TpContext* link = context.recording; link != nullptr;) {
    Recorder& recorder = *Recorder::From(link->recorder);
    tracer_ = recorder.tracer();
    if (tracer_ != nullptr) break;
    link = Outside(link);
    tapes_.push_back({recorder.tape(), link});
  }
}

Status Recorders::PrepareInputs(Args inputs) const {
  if (tapes_.size() > kMaxTapes) {
    return Invalid("tapes nest deeper than the limit of {}", kMaxTapes);
  }
  for (const Open& open : tapes_) {
    if (std::ranges::count(tapes_, open.tape, &Open::tape) > 1) {
      return Invalid("a tape is recording inside itself");
    }
  }
  for (const TpTensor* input : inputs) {
    if (input == nullptr) continue;
    if (tracer_ == nullptr) TP_RETURN_IF_ERROR(CheckNotTraced(*input));
    TP_RETURN_IF_ERROR(Refresh(context_, *Tensor::From(input)));
  }
  return OkStatus();
}

bool Recorders::Track(Args inputs) const {
  return std::ranges::any_of(
      tapes_, [&](const Open& open) { return Tracks(*open.tape, inputs); });
}

bool Recorders::Hide(const TpRecorder* recorder) const {
  const TpContext* link =
      tapes_.empty() ? context_.recording : tapes_.back().outside;
  while (link != nullptr && link->recorder != recorder) link = Outside(link);
  return link != nullptr;
}

Status Recorders::Notify(const Call& call) const {
  Context outer(&context_);
  for (auto open = tapes_.rbegin(); open != tapes_.rend(); ++open) {
    if (!Tracks(*open->tape, call.inputs)) continue;
    outer.recording = open->outside;
    TP_RETURN_IF_ERROR(open->tape->Record(outer, call));
  }
  return OkStatus();
}

void Recorders::NotifyWrite(Tensor& written) const {
  for (const Open& open : tapes_) open.tape->RecordWrite(written);
}

void Recorders::NotifyRead(Variable& variable, Tensor& value) const {
  for (const Open& open : tapes_) open.tape->RecordRead(variable, value);
}

StatusOr<Tensors> Recorders::RunAsOneStep(const Program& program,
                                          SignatureCache& derived,
                                          Args inputs) const {
  Context outer(&context_);
  for (const Open& open : tapes_) {
    if (!Tracks(*open.tape, inputs)) continue;
    outer.recording = open.outside;
    return open.tape->RunAsOneStep(outer, program, derived, inputs);
  }
  return Declined();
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

}  // namespace tensorplug
