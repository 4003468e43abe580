#include "plugins/verify/component.h"

#include <fmt/format.h>

#include <algorithm>
#include <exception>
#include <optional>
#include <utility>

#include "plugins/verify/judge.h"
#include "plugins/verify/report.h"

namespace tp::verify {
namespace {

bool IsDonated(uint64_t donated, size_t input) {
  return input < 64 && (donated >> input & 1) != 0;
}

void SetInputs(Step& step, Values inputs) {
  for (const Value* input : inputs) {
    step.inputs.push_back(input != nullptr ? &input->host : nullptr);
  }
}

}  // namespace

std::vector<Value*> Donated(Values inputs, uint64_t donated) {
  std::vector<Value*> values;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] != nullptr && IsDonated(donated, i)) {
      values.push_back(inputs[i]);
    }
  }
  return values;
}

void Stop(const std::string& report) { throw Error(TP_INTERNAL, report); }

Component::Component(const TpDevice& wrapper)
    : wrapper_(wrapper),
      device_(wrapper.components[0]),
      data_loss_(fmt::format("an input is lost: a call may have overwritten "
                             "it, and copying it to {} again failed: ",
                             device_->name)) {}

Value Component::Uploaded(Tensor tensor, Array host) const {
  if (const Array back = Array::Of(*tensor.get()); back != host) {
    Stop(fmt::format("a copy to {} and back differs", device_->name) +
         Line("tensor", host.Type()) + ChangeLines(host, back) +
         Ending("--only 'copy.*'"));
  }
  return {std::move(tensor), std::move(host), "copy_to_device"};
}

void Component::ExpectIntact(const Value& value) const {
  const Array now = Array::Of(*value.tensor.get());
  if (now == value.host) return;
  Stop(fmt::format("a tensor on {} has changed, though nothing was to write to "
                   "it: an earlier call wrote outside its results, or its "
                   "memory was given out twice",
                   device_->name) +
       Line("tensor", fmt::format("{}, made by {}", now.Type(), value.maker)) +
       ChangeLines(value.host, now) + Ending("--thorough"));
}

std::vector<Value> Component::Run(Step step, Values inputs, uint64_t donated,
                                  const Runner& runner) const {
  SetInputs(step, inputs);
  std::vector<const TpTensor*> tensors;
  for (const Value* input : inputs) {
    if (input != nullptr) ExpectIntact(*input);
    tensors.push_back(input != nullptr ? input->tensor.get() : nullptr);
  }
  return RestoringOnFailure(Donated(inputs, donated), [&] {
    std::vector<Tensor> made(step.dtypes.size());
    TpCall call = step.CallOn(device_, tensors, made);
    call.donated = donated;
    std::vector<Value> results;
    if (!runner(call)) return results;
    for (const Tensor& tensor : made) {
      results.push_back({tensor, Array::Of(*tensor.get()), step.op->name});
    }
    CheckResults(step, inputs, donated, results);
    return results;
  });
}

void Component::CheckResults(const Step& step, Values inputs, uint64_t donated,
                             const std::vector<Value>& results) const {
  std::vector<const Array*> arrays;
  arrays.reserve(results.size());
  for (const Value& result : results) arrays.push_back(&result.host);
  const auto stop = [&](std::string_view verdict, const std::string& lines) {
    Stop(fmt::format("{} {}", device_->name, verdict) + OpLine(step, arrays) +
         lines + Ending(CaseOptions(step)) +
         Line("bypass", fmt::format("the option on_cpu={}", step.op->name)));
  };
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] == nullptr || IsDonated(donated, i)) continue;
    const Array now = Array::Of(*inputs[i]->tensor.get());
    if (now == inputs[i]->host) continue;
    stop("changed an input that was not donated",
         ChangeLines(inputs[i]->host, now, fmt::format("input {}", i)));
  }
  const std::optional<Fault> fault = Judge(step, arrays, device_->flags);
  if (!fault) return;
  // If the right result cannot be read either, the op is not to blame.
  if (fault->wanted) Upload(*fault->wanted);
  stop("differs from the reference", fault->lines);
}

std::vector<Value> Component::RunOnCpu(Step step, Values inputs) const {
  SetInputs(step, inputs);
  std::vector<Value> results;
  for (const Array& result : step.RunOnCpu()) results.push_back(Upload(result));
  return results;
}

void Component::Restore(Values values) const {
  const TpContext to_the_end = {.struct_size = sizeof(TpContext),
                                .parent = current_context,
                                .must_finish = 1};
  const ContextScope scope(&to_the_end);
  try {
    for (Value* value : values) value->tensor = value->host.On(device_);
  } catch (const std::exception& error) {
    throw data_loss_.Because(error);
  }
}

std::string Component::Ending(std::string_view options) const {
  return UserLine() + CheckLine(wrapper_, *device_.get(), options);
}

}  // namespace tp::verify
