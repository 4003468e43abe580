// The C functions of tapes.

#include <algorithm>
#include <utility>
#include <vector>

#include "core/abi/noted.h"
#include "core/autodiff/forward.h"
#include "core/autodiff/reverse.h"
#include "core/base/growable.h"
#include "core/program/function.h"

namespace tensorplug {
namespace {

// Null for a recorder of another kind.
template <typename Kind>
Kind* As(TpRecorder* recorder) {
  return dynamic_cast<Kind*>(Recorder::From(recorder));
}

Status TapeNew(uint32_t flags, TpRecorder** tape) {
  TP_REQUIRE(tape);
  if (flags == TP_TAPE_FORWARD) {
    *tape = new ForwardTape;
  } else if ((flags & ~(TP_TAPE_PERSISTENT | TP_TAPE_WATCH_VARIABLES)) == 0) {
    *tape = new ReverseTape(flags);
  } else {
    return Invalid(
        "tape_new: flags {:#x} are unknown or, with "
        "TP_TAPE_FORWARD, do not go together",
        flags);
  }
  return OkStatus();
}

Status TapeWatch(const Context& context, TpRecorder* tape,
                 const TpTensor* tensor, const TpTensor* tangent) {
  TP_REQUIRE(tape);
  TP_ASSIGN_OR_RETURN(Tensor * watched, OnDevice(tensor));
  if (watched->traced() && Recorders(context).Hide(tape)) {
    return Invalid("the tape is outside the traced function; watch it there");
  }
  if (auto* forward = As<ForwardTape>(tape)) {
    TP_REQUIRE(tangent);
    return forward->Watch(context, *watched, *Tensor::From(tangent));
  }
  auto* reverse = As<ReverseTape>(tape);
  if (reverse == nullptr) return Invalid("the recorder is not a tape");
  if (tangent != nullptr) return Invalid("a tangent is for forward mode only");
  return reverse->Watch(context, *watched);
}

Status TapeGradient(const Context& context, TpRecorder* tape,
                    const TpGradient* request) {
  TP_REQUIRE(tape);
  TP_REQUIRE(request);
  auto* reverse = As<ReverseTape>(tape);
  if (reverse == nullptr) return Invalid("needs a tape in reverse mode");
  const TpGradient given = KnownFields(request);
  ReverseTape::Request checked;
  TP_ASSIGN_OR_RETURN(checked.targets, OnDevices(given.targets));
  TP_ASSIGN_OR_RETURN(checked.sources, OnDevices(given.sources));
  if (given.seeds != nullptr) checked.seeds = {given.seeds, given.targets.size};
  if (given.num_variables > 0) TP_REQUIRE(given.variables);
  checked.variables = {given.variables, given.num_variables};
  for (const TpVariable* variable : checked.variables) TP_REQUIRE(variable);
  if (given.sources.size + given.num_variables > 0) TP_REQUIRE(given.results);

  TP_ASSIGN_OR_RETURN(Tensors gradients, reverse->Gradient(context, checked));
  const ContextWithout others(context, *reverse);
  for (TensorRef& gradient : gradients) {
    TP_ASSIGN_OR_RETURN(gradient, Unshared(others.get(), std::move(gradient)));
  }
  return HandOver(std::move(gradients), given.results);
}

Status TapeTangent(const Context& context, TpRecorder* tape,
                   const TpTensor* tensor, TpTensor** result) {
  TP_REQUIRE(tape);
  TP_REQUIRE(result);
  auto* forward = As<ForwardTape>(tape);
  if (forward == nullptr) return Invalid("needs a tape in forward mode");
  TP_ASSIGN_OR_RETURN(Tensor * value, OnDevice(tensor));
  TP_ASSIGN_OR_RETURN(TensorRef tangent, forward->Tangent(context, *value));
  const ContextWithout others(context, *forward);
  TP_ASSIGN_OR_RETURN(tangent, Unshared(others.get(), std::move(tangent)));
  return HandOver(std::move(tangent), result);
}

TpTracking TapeTracks(const TpContext* context,
                      const TpTensor* tensor) noexcept {
  if (tensor == nullptr || tensor->device == nullptr) return TP_UNTRACKED;
  TpTracking most = TP_UNTRACKED;
  for (const TpContext* link = Context(context, kRecorded).recording;
       link != nullptr; link = Context(link->parent, kRecorded).recording) {
    if (auto* tape = As<TrackingTape>(link->recorder)) {
      most = std::max(most, tape->tracked().Tracking(*Tensor::From(tensor)));
    }
  }
  return most;
}

Status TapeMissed(TpRecorder* tape, const TpMissedCall* call) {
  TP_REQUIRE(tape);
  TP_REQUIRE(call);
  auto* tracking = As<TrackingTape>(tape);
  if (tracking == nullptr) return Invalid("the recorder is not a tape");
  const TpMissedCall given = KnownFields(call);
  if (given.inputs.size > 0) TP_REQUIRE(given.inputs.data);
  if (given.results.size > 0) TP_REQUIRE(given.results.data);

  const Op* op = given.op != nullptr ? &Op::From(given.op) : nullptr;
  absl::InlinedVector<const TpTensor*, 8> inputs;
  for (size_t i = 0; i < given.inputs.size; ++i) {
    if (op == nullptr || DependsOn(*op, i))
      inputs.push_back(given.inputs.data[i]);
  }
  absl::InlinedVector<const TpVariable*, 8> variables;
  if (given.variable != nullptr) variables.push_back(given.variable);
  if (given.function != nullptr) {
    const Args captured = given.function->Captured();
    inputs.insert(inputs.end(), captured.begin(), captured.end());
    for (const auto& read : given.function->VariablesRead())
      variables.push_back(read.get());
  }
  if (!tracking->WatchesVariables()) variables.clear();
  const bool writes = op != nullptr && op->def.writes && given.inputs.size > 0;
  tracking->tracked().Miss(
      inputs, variables, writes ? Tensor::From(given.inputs.data[0]) : nullptr,
      {given.results.data, given.results.size});
  return OkStatus();
}

Status WithDerivative(const Context& context, TpCallback backward,
                      TpTensors inputs, TpTensors outputs, TpTensor** results) {
  const Ref<Callback> callback = Callback::Adopt(backward);
  TP_REQUIRE(backward.call);
  TP_ASSIGN_OR_RETURN(const auto given, OnDevices(inputs));
  TP_ASSIGN_OR_RETURN(const auto made, OnDevices(outputs));
  if (made.empty()) return OkStatus();
  TP_REQUIRE(results);
  std::vector<const TpTensor*> all(given.begin(), given.end());
  all.insert(all.end(), made.begin(), made.end());
  const TpAttr attrs[] = {Attr(std::ssize(given))};
  TP_ASSIGN_OR_RETURN(
      Tensors same,
      RunInternal(&context, BuiltIn<"with_derivative">(),
                  Tensor::From(made[0])->home(), all, attrs, callback.get()));
  return HandOver(std::move(same), results);
}

// Gives `Function` the caller's recorders, and its errors a name.
template <OpName Name, auto Function, typename... Args>
Status Recording(const TpContext* context, Args... args) {
  return Prefixed(Name.text, Function(Context(context, kRecorded), args...));
}

template <OpName Name, auto Function, typename Subject, typename... Args>
TpError* Recorded(const TpContext* context, Args... args) noexcept {
  return Noted<Recording<Name, Function, Args...>, Subject>(context, args...);
}

}  // namespace

void AddGradientFunctions(TpRuntime& table) {
  table.tape_new = Guarded<TapeNew>;
  table.tape_watch = Recorded<"watch", TapeWatch, const TpTensor*>;
  table.tape_gradient = Recorded<"gradient", TapeGradient, const TpGradient*>;
  table.tape_tangent = Recorded<"tangent", TapeTangent, const TpTensor*>;
  table.tape_tracks = TapeTracks;
  table.tape_missed = Guarded<TapeMissed>;
  table.with_derivative =
      Recorded<"with_derivative", WithDerivative, TpTensors>;
}

}  // namespace tensorplug
