#include "plugins/parallel/sharded/program.h"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "plugins/parallel/sharded/ops.h"
#include "plugins/parallel/sharded/relayout.h"

namespace tp::sharded {
namespace {

void Append(std::string& key, Ints numbers) {
  key.append(reinterpret_cast<const char*>(numbers.data()),
             numbers.size_bytes());
}

void AppendLayout(std::string& key, const Value& value) {
  Append(key, {{value.part->varies, std::ssize(value.splits)}});
  for (const Split& split : value.splits) {
    Append(key, {{split.levels, split.axis, split.blocks}});
    Append(key, split.cuts);
  }
}

// The "model.py:12" of the op at hand, so that errors name the user's line.
const char* PlaceOf(void* steps) {
  constexpr std::string_view kAt = " at ";
  const char* at = std::strstr(static_cast<Steps*>(steps)->cause, " at ");
  return at != nullptr ? at + kAt.size() : nullptr;
}

std::string Line(const Mesh& mesh, const char* role, size_t i,
                 const Value& value) {
  return role + std::to_string(i) + ": " + api->dtype_name(value.dtype) +
         ShapeText(value.shape) + ", " + LayoutText(mesh, value) + "\n";
}

}  // namespace

void FillSlot(TpTensor* slot, Value value) {
  std::ranges::copy(value.shape, slot->shape);
  slot->payload = new Value(std::move(value));
}

std::shared_ptr<const Program::Planned> Program::MakePlan(
    const TpContext* context, Values args) const {
  auto plan = std::make_shared<Planned>();
  // The function captures the constants, so that components can prepare them.
  std::vector<TpType> types;
  std::vector<int32_t> places(args.size(), TP_NO_VALUE);
  for (size_t i = 0; i < args.size(); ++i) {
    plan->layouts += Line(mesh_, "argument ", i, args[i]);
    if (piece_.values[i]->constant != nullptr) continue;
    places[i] = static_cast<int32_t>(types.size());
    types.push_back(TypeOf(*args[i].part.get()));
  }
  TpContext tracing = {.struct_size = sizeof tracing, .parent = context};
  Steps steps(mesh_, &tracing, "a result", &plan->notes);
  std::vector<Tensor> traced(types.size());
  Check(api->trace_begin(types.data(), types.size(), {PlaceOf, &steps},
                         &tracing.recorder, Out(traced)));
  const std::unique_ptr<TpRecorder, void (*)(TpRecorder*)> trace(
      tracing.recorder, api->recorder_free);
  for (size_t i = 0; i < args.size(); ++i) {
    if (places[i] != TP_NO_VALUE) args[i].part = traced[places[i]];
  }
  plan->results = Evaluate(steps, device_, piece_, args, true);

  steps.cause = "a result";
  std::vector<Tensor> parts;
  std::vector<int32_t> replaces;
  for (Value& result : plan->results) {
    const int32_t old = piece_.replaces[parts.size()];
    replaces.push_back(old != TP_NO_VALUE ? places[old] : old);
    // A variable keeps its splits, so that the next call finds this plan.
    if (old != TP_NO_VALUE && !args[old].splits.empty()) {
      result = Relayout(steps, result, args[old].splits);
    }
    result = Normalized(steps, result);
    plan->layouts += Line(mesh_, "result ", parts.size(), result);
    parts.push_back(result.part);
  }
  TpFunction* function = nullptr;
  Check(api->trace_end_piece(context, trace.get(), Lend(parts), replaces.data(),
                             &function));
  plan->function.reset(function);
  return plan;
}

std::shared_ptr<const Program::Planned> Program::PlanFor(
    const TpContext* context, const TpCall& call, Changed& changed,
    Steps::Borrowed& parts) {
  const Steps steps(mesh_, context, "an argument");
  // An argument that is already in the normal form gains no reference, so that
  // the mesh can overwrite it.
  std::vector<const Value*> args;
  args.reserve(call.num_inputs);
  parts.reserve(call.num_inputs);
  std::string key;
  key.reserve(64 * call.num_inputs);
  for (size_t i = 0; i < call.num_inputs; ++i) {
    const Value* arg = &ValueOf(call.inputs[i]);
    if (!IsNormal(mesh_, *arg))
      arg = &changed.emplace_front(Normalized(steps, *arg));
    AppendLayout(key, *arg);
    args.push_back(arg);
    if (piece_.values[i]->constant == nullptr) parts.push_back(arg->part.get());
  }
  {
    const std::lock_guard guard(lock_);
    if (const auto* found = plans_.Find(key)) return *found;
  }
  Values copies;
  for (const Value* arg : args) copies.push_back(*arg);
  std::shared_ptr<const Planned> plan = MakePlan(context, std::move(copies));
  std::shared_ptr<const Planned> evicted;
  const std::lock_guard guard(lock_);
  evicted = plans_.Insert(std::move(key), plan);
  return plan;
}

void Program::Plan(const TpContext* context, const TpCall* call) {
  Changed changed;
  Steps::Borrowed parts;
  const auto plan = PlanFor(context, *call, changed, parts);
  for (size_t i = 0; i < call->num_results; ++i) {
    FillSlot(call->results[i], plan->results[i]);
  }
}

void Program::Run(const TpContext* context, const TpCall* call) {
  Changed changed;
  Steps::Borrowed parts;
  const auto plan = PlanFor(context, *call, changed, parts);
  for (const Notes::Gather& gather : plan->notes.gathers) {
    gather.Report(context);
  }
  // Nothing may fail after the function has overwritten an argument.
  for (size_t i = 0; i < call->num_results; ++i) {
    FillSlot(call->results[i], plan->results[i]);
  }
  std::vector<Tensor> made(call->num_results);
  data_loss_.Check(api->function_call(context, plan->function.get(),
                                      {parts.data(), parts.size()}, Out(made),
                                      made.size()));
  for (size_t i = 0; i < made.size(); ++i) {
    static_cast<Value*>(call->results[i]->payload)->part = std::move(made[i]);
  }
}

void Program::Text(const TpContext* context, TpSink sink) {
  std::unique_lock guard(lock_);
  const std::shared_ptr<const Planned> plan = plans_.Newest();
  guard.unlock();
  if (plan == nullptr) {
    return sink.write(sink.state, "(planned when it first runs)");
  }
  std::string text = plan->layouts + plan->notes.collectives;
  for (const Notes::Gather& gather : plan->notes.gathers) {
    text += gather.name + ", which has no rule for the split\n";
  }
  Check(api->function_text(context, plan->function.get(), TP_STAGE_DEVICE,
                           TP_FORMAT_TEXT, SinkTo(text)));
  sink.write(sink.state, text.c_str());
}

}  // namespace tp::sharded
