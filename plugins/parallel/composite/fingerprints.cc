#include "plugins/parallel/composite/fingerprints.h"

#include <algorithm>
#include <functional>
#include <string_view>
#include <utility>
#include <vector>

namespace tp::parallel {
namespace {

uint64_t HashBytes(const void* data, size_t size) {
  return std::hash<std::string_view>()({static_cast<const char*>(data), size});
}

uint64_t HashText(std::string_view text) {
  return HashBytes(text.data(), text.size());
}

uint64_t HashInts(Ints list) {
  return HashBytes(list.data(), list.size_bytes());
}

uint64_t HashDtype(DLDataType dtype) { return dtype.code << 8 | dtype.bits; }

uint64_t HashAttr(const TpAttr& attr) {
  switch (attr.kind) {
    case TP_NONE:
      return 0;
    case TP_INTS:
      return HashInts(IntsOf(attr));
    case TP_STRING:
      return HashText(attr.string);
    case TP_DTYPE:
      return HashDtype(attr.dtype);
    default:
      return HashBytes(&attr.i, sizeof attr.i);  // Or the bits of a float.
  }
}

bool IsSameInAllProcesses(const TpTensor* tensor) {
  return (tensor->varies & 1) == 0;
}

}  // namespace

std::string Fingerprints::Group::Text() const {
  const std::string type = api->dtype_name(dtype);
  return op != nullptr ? "a result of " + std::string(op) + " in " + type
                       : "a copy of " + type + " from the host";
}

void Fingerprints::AddTo(Groups& groups, const Fingerprint& print) {
  Group& group = groups[print.recipe];
  // A sum, since threads may make the tensors in any order.
  group = {{print.recipe, group.digest.count + 1,
            group.digest.values + print.values},
           print.op,
           print.dtype};
}

void Fingerprints::Merge(Groups& groups, const Groups& more) {
  for (const auto& [recipe, group] : more) {
    const auto [found, is_new] = groups.emplace(recipe, group);
    if (is_new) continue;
    found->second.digest.count += group.digest.count;
    found->second.digest.values += group.digest.values;
  }
}

Fingerprints::Fingerprint Fingerprints::Start(const TpOp& op,
                                              std::span<const TpAttr> attrs) {
  Fingerprint print = {.recipe = HashText(op.name), .op = op.name};
  for (const TpAttr& attr : attrs) {
    print.values = MixHash(print.values, HashAttr(attr));
  }
  return print;
}

void Fingerprints::Absorb(Fingerprint& print, const Fingerprint& input) {
  print.recipe = MixHash(print.recipe, input.recipe);
  print.values = MixHash(print.values, input.values);
}

Fingerprints::Fingerprint Fingerprints::Find(const TpTensor* tensor) const {
  const auto found = live_.find(tensor != nullptr ? tensor->payload : nullptr);
  return found != live_.end() ? found->second : Fingerprint();
}

void Fingerprints::Keep(const TpTensor& result, Fingerprint print) {
  if (!IsSameInAllProcesses(&result)) {
    live_.erase(result.payload);  // It may have replaced a replicated tensor.
    return;
  }
  print.recipe = MixHash(print.recipe, HashDtype(result.dtype));
  print.dtype = result.dtype;
  print.is_peeked = false;
  live_[result.payload] = print;
}

void Fingerprints::ExemptNumbers(const TpCall& call) {
  if (std::all_of(call.results, call.results + call.num_results,
                  IsSameInAllProcesses)) {
    return;
  }
  for (const TpTensor* input : std::span(call.inputs, call.num_inputs)) {
    if (Find(input).is_number) live_[input->payload].is_exempt = true;
  }
}

void Fingerprints::NoteUpload(const TpTensor& result, const void* host) {
  ++calls_;
  const uint64_t shape = HashInts(ShapeOf(result));
  const Fingerprint print = {
      .recipe = shape,
      .values = MixHash(shape, HashBytes(host, tp_num_bytes(&result))),
      .is_number = result.rank == 0};
  const std::lock_guard lock(mutex_);
  Keep(result, print);
  if (print.is_number) return;
  // Once by its shape and once by its rank, in case the shapes differ.
  for (const uint64_t kind : {shape, static_cast<uint64_t>(result.rank)}) {
    AddTo(arrays_, {.recipe = MixHash(~kind, HashDtype(result.dtype)),
                    .values = print.values,
                    .dtype = result.dtype});
  }
}

void Fingerprints::NoteOp(const TpCall& call) {
  ++calls_;
  const std::span inputs(call.inputs, call.num_inputs);
  const std::lock_guard lock(mutex_);
  ExemptNumbers(call);
  Fingerprint print = Start(*call.op, {call.attrs, call.num_attrs});
  for (const TpTensor* input : inputs) Absorb(print, Find(input));
  for (const TpTensor* result : std::span(call.results, call.num_results)) {
    Keep(*result, print);
  }
}

void Fingerprints::NoteProgram(const TpProgram& program, const TpCall& call) {
  ++calls_;
  const std::span results(call.results, call.num_results);
  const std::lock_guard lock(mutex_);
  ExemptNumbers(call);
  if (std::ranges::none_of(results, IsSameInAllProcesses)) {
    for (const TpTensor* result : results) Keep(*result, {});
    return;
  }
  std::vector<Fingerprint> prints(program.num_values);
  for (size_t i = 0; i < prints.size(); ++i) {
    const TpValue& value = *program.values[i];
    if (i < call.num_inputs) prints[i] = Find(call.inputs[i]);
    if (value.literal == nullptr) continue;
    prints[i].values = HashBytes(value.literal, value.dtype.bits / 8);
  }
  for (const TpNode* node : std::span(program.nodes, program.num_nodes)) {
    Fingerprint print = Start(*node->op, {node->attrs, node->num_attrs});
    for (const int32_t input : std::span(node->inputs, node->num_inputs)) {
      if (input != TP_NO_VALUE) Absorb(print, prints[input]);
    }
    std::fill_n(&prints[node->result], node->op->num_results, print);
  }
  for (size_t i = 0; i < results.size(); ++i) {
    Keep(*results[i], prints[program.results[i]]);
  }
}

void Fingerprints::Forget(const void* payload) {
  const std::lock_guard lock(mutex_);
  live_.erase(payload);
}

Fingerprints::Groups Fingerprints::Peek() {
  const std::lock_guard lock(mutex_);
  Merge(peeked_arrays_, std::exchange(arrays_, {}));
  Groups groups = peeked_arrays_;
  for (auto& [payload, print] : live_) {
    print.is_peeked = true;
    if (!print.is_exempt) AddTo(groups, print);
  }
  return groups;
}

void Fingerprints::Clear() {
  const std::lock_guard lock(mutex_);
  peeked_arrays_.clear();
  std::erase_if(live_, [](const auto& entry) {
    return entry.second.is_peeked && !entry.second.is_exempt;
  });
}

void Fingerprints::ClearArrays() {
  const std::lock_guard lock(mutex_);
  peeked_arrays_.clear();
}

}  // namespace tp::parallel
