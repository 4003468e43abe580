#include "core/autodiff/tracked_values.h"

#include <algorithm>

#include "core/autodiff/pullback.h"
#include "core/execute/mirror.h"

namespace tensorplug {

Status TrackedValues::MissedError() {
  return Fail(TP_FAILED_PRECONDITION,
              "the result depends on a tensor that another thread computed "
              "from what the tape watches, and a tape records only its own "
              "thread; compute it on that one, or pass it through "
              "stop_gradient");
}

uint64_t TrackedValues::Find(const TpTensor* tensor) const {
  if (tensor == nullptr || tensor->device == nullptr) return 0;
  Tensor& self = *Tensor::From(tensor);
  const uint64_t id = FindRecorded(self);
  if (id != 0 || !has_missed_) return id;
  const std::lock_guard lock(mutex_);
  return missed_.Find(self) != TP_UNTRACKED ? kMissed : 0;
}

uint64_t TrackedValues::FindRecorded(Tensor& self) const {
  if (const uint64_t id = self.id(); versions_.contains(id)) return id;
  if (auto found = watched_.find(&self); found != watched_.end()) {
    return found->second.id;
  }
  const auto found = written_.find(&self.storage());
  return found != written_.end() ? found->second.id : 0;
}

Status TrackedValues::CheckCurrent(Tensor& tensor) const {
  const auto found = versions_.find(tensor.id());
  if (found != versions_.end() &&
      (tensor.is_saved || found->second == tensor.version())) {
    return OkStatus();
  }
  if (Find(&tensor) == kMissed) return OkStatus();  // It may not matter.
  return Fail(TP_FAILED_PRECONDITION,
              "a tensor was changed by a write that the tape cannot follow; "
              "make views and writes under the tape and on its thread, or "
              "write to a copy");
}

uint64_t TrackedValues::FindSource(const Tensor& tensor) const {
  const auto found = watched_.find(&tensor);
  if (found != watched_.end()) return found->second.id;
  return versions_.contains(tensor.id()) ? tensor.id() : 0;
}

uint64_t TrackedValues::Track(Tensor& tensor) {
  const std::lock_guard lock(mutex_);
  versions_[tensor.id()] = tensor.version();
  return tensor.id();
}

void TrackedValues::Watch(Tensor& tensor) {
  Track(tensor);
  const std::lock_guard lock(mutex_);
  watched_[&tensor] = {TensorRef(&tensor), tensor.id()};
}

void TrackedValues::Update(Tensor& written) {
  if (!versions_.contains(written.id())) return;
  Track(written);
  Tensors unused;
  const std::lock_guard lock(mutex_);
  // Memory that only this map holds cannot be asked about again. Looking for it
  // only once the map has doubled keeps a write's cost constant.
  if (written_.size() > 2 * num_written_alive_) {
    std::erase_if(written_, [&](const auto& entry) {
      if (!entry.second.key->IsPrivate()) return false;
      unused.push_back(entry.second.key);
      return true;
    });
    num_written_alive_ = written_.size();
  }
  Tensor& storage = written.storage();
  written_[&storage] = {TensorRef(&storage), written.id()};
}

void TrackedValues::Clear() {
  decltype(watched_) watched;
  decltype(written_) written;
  MissedValues missed;
  const std::lock_guard lock(mutex_);
  versions_ = {};
  watched_.swap(watched);
  written_.swap(written);
  std::swap(missed_, missed);
}

TpTracking TrackedValues::RecordedTracking(Tensor& tensor) const {
  if (watched_.contains(&tensor)) return TP_TRACKED_SOURCE;
  return FindRecorded(tensor) != 0 ? TP_TRACKED_RESULT : TP_UNTRACKED;
}

TpTracking TrackedValues::Tracking(Tensor& tensor) const {
  const std::lock_guard lock(mutex_);
  return std::max(RecordedTracking(tensor), missed_.Find(tensor));
}

void TrackedValues::Miss(Args inputs,
                         std::span<const TpVariable* const> variables,
                         Tensor* written, Args results) {
  const auto counts = [](const TpTensor* tensor) {
    return tensor != nullptr && tensor->device != nullptr &&
           IsDifferentiable(tensor->dtype) && !Tensor::From(tensor)->traced();
  };
  if (std::ranges::none_of(results, counts)) return;
  Tensors unused;
  const std::lock_guard lock(mutex_);
  missed_variables_.insert(variables.begin(), variables.end());
  TpTracking tracking = variables.empty() ? TP_UNTRACKED : TP_TRACKED_SOURCE;
  for (const TpTensor* input : inputs) {
    if (!counts(input)) continue;
    const TpTracking recorded = RecordedTracking(*Tensor::From(input));
    missed_a_tensor_ |= recorded != TP_UNTRACKED;
    tracking =
        std::max({tracking, recorded, missed_.Find(*Tensor::From(input))});
  }
  if (tracking == TP_UNTRACKED) return;
  has_missed_ = true;
  missed_.Prune(unused);
  for (const TpTensor* result : results) {
    if (!counts(result)) continue;
    if (result == written) {
      missed_.AddWritten(*written, tracking);
    } else if (std::ranges::count(inputs, result) == 0) {
      missed_.AddResult(*Tensor::From(result), tracking);
    }
  }
}

bool TrackedValues::MissedAny(std::span<TpVariable* const> variables) const {
  const std::lock_guard lock(mutex_);
  return missed_a_tensor_ ||
         std::ranges::any_of(variables, [&](const TpVariable* variable) {
           return missed_variables_.contains(variable);
         });
}

Status TrackingTape::RefreshUnder(const Context& context, Tensor& tensor) {
  if (tracked_.Find(&tensor) == TrackedValues::kMissed) {
    return TrackedValues::MissedError();
  }
  TP_RETURN_IF_ERROR(CatchUp(context, tensor));
  const ContextWithout others(context, *this);
  return Refresh(ContextWith(others.get(), *this).get(), tensor);
}

}  // namespace tensorplug
