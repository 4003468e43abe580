#include "core/autodiff/tracked_values.h"

namespace tensorplug {

uint64_t TrackedValues::Find(const TpTensor* tensor) const {
  if (tensor == nullptr || tensor->device == nullptr) return 0;
  Tensor& self = *Tensor::From(tensor);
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
  return Fail(TP_FAILED_PRECONDITION,
              "a tensor was changed by a write that the tape cannot follow; "
              "make views and writes under the tape, or write to a copy");
}

uint64_t TrackedValues::FindSource(const Tensor& tensor) const {
  const auto found = watched_.find(&tensor);
  if (found != watched_.end()) return found->second.id;
  return versions_.contains(tensor.id()) ? tensor.id() : 0;
}

void TrackedValues::Watch(Tensor& tensor) {
  Track(tensor);
  watched_[&tensor] = {TensorRef(&tensor), tensor.id()};
}

void TrackedValues::Update(Tensor& written) {
  if (!versions_.contains(written.id())) return;
  Track(written);
  // Memory that only this map holds cannot be asked about again. Looking for it
  // only once the map has doubled keeps a write's cost constant.
  if (written_.size() > 2 * num_written_alive_) {
    std::erase_if(written_, [](const auto& entry) {
      return entry.second.key->IsPrivate();
    });
    num_written_alive_ = written_.size();
  }
  Tensor& storage = written.storage();
  written_[&storage] = {TensorRef(&storage), written.id()};
}

Status TrackingTape::RefreshUnder(const Context& context, Tensor& tensor) {
  const ContextWithout others(context, *this);
  return Refresh(ContextWith(others.get(), *this).get(), tensor);
}

}  // namespace tensorplug
