#include "core/autodiff/missed_values.h"

#include <algorithm>

namespace tensorplug {

TpTracking MissedValues::Find(Tensor& tensor) const {
  const auto result = results_.find(tensor.id());
  const auto written = written_.find(&tensor.storage());
  return std::max(
      result != results_.end() ? result->second.tracking : TP_UNTRACKED,
      written != written_.end() ? written->second.tracking : TP_UNTRACKED);
}

void MissedValues::AddResult(Tensor& result, TpTracking tracking) {
  Result entry = {tracking};
  // Another thread may be reading the attachment of a tensor that is shared.
  if (result.HasOneReference()) {
    std::shared_ptr<void>& attachment = result.attachment();
    if (attachment == nullptr) attachment = std::make_shared<char>();
    entry.alive = attachment;
  }
  results_.insert_or_assign(result.id(), std::move(entry));
}

void MissedValues::AddWritten(Tensor& written, TpTracking tracking) {
  Tensor& storage = written.storage();
  Written& entry = written_[&storage];
  entry = {std::max(entry.tracking, tracking), TensorRef(&storage)};
}

// Looking only once a map has doubled keeps a call's cost constant.
void MissedValues::Prune(Tensors& unused) {
  if (results_.size() > 2 * num_results_alive_) {
    std::erase_if(results_, [](const auto& entry) {
      return entry.second.alive && entry.second.alive->expired();
    });
    num_results_alive_ = results_.size();
  }
  if (written_.size() <= 2 * num_written_alive_) return;
  std::erase_if(written_, [&](const auto& entry) {
    if (!entry.second.storage->HasOneReference()) return false;
    unused.push_back(entry.second.storage);
    return true;
  });
  num_written_alive_ = written_.size();
}

}  // namespace tensorplug
