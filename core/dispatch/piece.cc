#include "core/dispatch/piece.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "core/base/profile.h"
#include "core/dispatch/convert.h"
#include "core/movement/transfer.h"

namespace tensorplug {

Status Supports(const Call& call) {
  const auto decline = [](const char* why) {
    return Fail(TP_DECLINED, "{}", why);
  };
  Device& device = *call.device;
  if (!device.compiles()) return decline("the device compiles nothing");
  if (!CanHoldInputs(call)) return decline("the device lacks an input's dtype");

  Tensors held;
  const auto stand_in = [&](DLDataType dtype, Ints shape) {
    return held.emplace_back(Tensor::Slot(device, dtype, shape)).get();
  };
  std::vector<const TpTensor*> inputs(call.inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (call.inputs[i] == nullptr) continue;
    inputs[i] = stand_in(WantedDtype(call, i), call.input(i).dims());
  }
  std::vector<TpTensor*> results = {stand_in(call.dtype, call.shape)};
  for (const Result& result : call.more) {
    results.push_back(stand_in(result.dtype, result.shape));
  }
  const auto known = [](const TensorRef& x) { return IsKnown(x->dims()); };
  if (!device.composite() && !std::all_of(held.begin(), held.end(), known)) {
    return decline("a shape is not known until it runs");
  }
  TpCall exposed = call.Exposed(results.data());
  exposed.inputs = inputs.data();
  exposed.donated = 0;
  return device.Call(&TpHooks::supports, &exposed);
}

Piece::~Piece() {
  if (executable_.release == nullptr) return;
  TpError* (*release)(void*) = [](void* state) -> TpError* {
    const auto& executable = *static_cast<const TpExecutable*>(state);
    executable.release(executable.state);
    return nullptr;
  };
  device_.Invoke(release, &executable_).IgnoreError();
}

int32_t Piece::AddArgument(DLDataType dtype, Ints shape,
                           const Tensor* constant) {
  ++program_.num_args;
  const int32_t index = AddValue(dtype, shape);
  values_.back().exposed.constant = constant;
  return index;
}

int32_t Piece::AddValue(DLDataType dtype, Ints shape, const void* literal) {
  Value& value = values_.emplace_back(Value{.shape = ToDims(shape)});
  value.exposed = {.struct_size = sizeof(TpValue),
                   .dtype = dtype,
                   .shape = {value.shape.data(), value.shape.size()},
                   .literal = literal};
  value_pointers_.push_back(&value.exposed);
  return static_cast<int32_t>(values_.size() - 1);
}

void Piece::AddNode(const Op& op, std::vector<int32_t> inputs, Attrs attrs,
                    int32_t result, const char* origin) {
  Node& node = nodes_.emplace_back(
      Node{.inputs = std::move(inputs), .attrs = std::move(attrs)});
  node.exposed = {.struct_size = sizeof(TpNode),
                  .op = &op,
                  .inputs = node.inputs.data(),
                  .num_inputs = node.inputs.size(),
                  .attrs = node.attrs.get().data(),
                  .num_attrs = node.attrs.get().size(),
                  .result = result,
                  .origin = origin};
  node_pointers_.push_back(&node.exposed);
}

void Piece::AddResult(int32_t value, uint32_t varies, int32_t replaces) {
  results_.push_back(value);
  varies_.push_back(varies);
  replaces_.push_back(replaces);
  if (replaces != TP_NO_VALUE) values_[replaces].replaced = true;
}

Status Piece::Compile(const Context& context) {
  program_.values = value_pointers_.data();
  program_.num_values = values_.size();
  program_.nodes = node_pointers_.data();
  program_.num_nodes = nodes_.size();
  program_.results = results_.data();
  program_.num_results = results_.size();
  program_.replaces = replaces_.data();
  const Span span("compile", "compile", device_);
  TpExecutable made = {.struct_size = sizeof made};
  TP_RETURN_IF_ERROR(
      device_.Call(&TpHooks::compile, &context, &program_, &made));
  executable_ = made;
  return made.run != nullptr ? OkStatus()
                             : Blame(device_, "compile", "set no `run`");
}

bool Piece::SettlePayloads(Args args, std::span<TpTensor* const> slots,
                           Holders& holders) const {
  // Sorted, each payload's first holder is an argument or its earliest slot.
  const auto tensor = [&](size_t i) {
    return Tensor::From(i < args.size() ? args[i] : slots[i - args.size()]);
  };
  const auto add = [&](size_t i) {
    holders.emplace_back(reinterpret_cast<uintptr_t>(tensor(i)->payload), i);
  };
  for (size_t i = 0; i < slots.size(); ++i) {
    if (slots[i]->payload == nullptr) continue;
    if (replaces_[i] != TP_NO_VALUE &&
        args[replaces_[i]]->payload == slots[i]->payload) {
      Tensor::From(slots[i])->ShareWith(*tensor(replaces_[i]));
    } else {
      add(args.size() + i);
    }
  }
  if (holders.empty()) return true;
  for (size_t i = 0; i < args.size(); ++i) add(i);
  std::sort(holders.begin(), holders.end());

  bool rightful = true;
  for (size_t i = 1, first = 0; i < holders.size(); ++i) {
    if (holders[i].first != holders[first].first) {
      first = i;
    } else if (holders[i].second >= args.size()) {
      tensor(holders[i].second)->ShareWith(*tensor(holders[first].second));
      rightful &= !device_.strided();
    }
  }
  return rightful;
}

Status Piece::Run(const Context& context, std::span<const TpTensor*> args,
                  std::span<TensorRef> results) const {
  Args inputs = args;
  std::vector<const TpTensor*> with_copies;
  Tensors copies;
  for (size_t i = 0; i < args.size(); ++i) {
    Tensor& arg = *Tensor::From(args[i]);
    const Value& value = values_[i];
    if (value.replaced ? arg.CanDonate()
                       : value.exposed.constant != nullptr || arg.IsDense())
        [[likely]] {
      continue;
    }
    if (copies.empty()) with_copies.assign(args.begin(), args.end());
    inputs = with_copies;
    args[i] = nullptr;
    TP_ASSIGN_OR_RETURN(copies.emplace_back(), Duplicate(context, arg));
    with_copies[i] = copies.back().get();
  }
  absl::InlinedVector<TpTensor*, 8> slots;
  for (size_t i = 0; i < results.size(); ++i) {
    const Value& value = values_[results_[i]];
    results[i] = Tensor::Slot(device_, value.exposed.dtype, value.shape);
    results[i]->varies = varies_[i];
    slots.push_back(results[i].get());
  }
  Holders holders;
  holders.reserve(args.size() + slots.size());

  const TpCall call = {.struct_size = sizeof(TpCall),
                       .device = &device_,
                       .inputs = inputs.data(),
                       .num_inputs = inputs.size(),
                       .results = slots.data(),
                       .num_results = slots.size()};
  const Span span("op",
                  nodes_.size() == 1 ? nodes_[0].exposed.op->name : "program",
                  device_);
  const Status status =
      device_.Invoke(executable_.run, executable_.state, &context, &call);
  const auto shares_first = [&](const TpTensor* input) {
    return input->payload == slots[0]->payload;
  };
  const bool rightful =
      (slots.size() == 1 && std::ranges::none_of(inputs, shares_first)) ||
      SettlePayloads(inputs, slots, holders);
  if (!status.ok() || !rightful) [[unlikely]] {
    if (IsDeclined(status)) return Blame(device_, "executable", "declined");
    TP_RETURN_IF_ERROR(status);
    return Blame(device_, "executable",
                 "returned the payload of another result, or of an argument "
                 "that it does not replace");
  }
  for (size_t i = 0; i < results.size(); ++i) {
    const Value& value = values_[results_[i]];
    TP_RETURN_IF_ERROR(CheckFilled(*results[i], value.exposed.dtype,
                                   value.shape, "executable"));
  }
  return OkStatus();
}

StatusOr<std::string> Piece::Text(const Context& context) const {
  std::string text;
  const Status status = device_.Invoke(executable_.text, executable_.state,
                                       &context, tp::SinkTo(text));
  if (IsDeclined(status)) return std::string("(the device shows no text)");
  TP_RETURN_IF_ERROR(status);
  return text;
}

}  // namespace tensorplug
