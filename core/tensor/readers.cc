#include "core/tensor/readers.h"

#include <algorithm>
#include <mutex>

namespace tensorplug {

void Readers::Add(const std::shared_ptr<Reader>& reader) {
  const std::lock_guard guard(lock_);
  // Pruning only once the list has doubled keeps the cost of a call constant.
  if (list_.size() > 2 * num_alive_) {
    const auto dead =
        std::ranges::remove_if(list_, &std::weak_ptr<Reader>::expired);
    list_.erase(dead.begin(), dead.end());
    num_alive_ = list_.size();
  }
  list_.push_back(reader);
}

std::shared_ptr<Reader> Readers::Last() {
  const std::lock_guard guard(lock_);
  for (; !list_.empty(); list_.pop_back()) {
    if (auto reader = list_.back().lock()) return reader;
  }
  num_alive_ = 0;
  return nullptr;
}

Status Readers::Notify(const Context& context, bool traced) {
  // A reader runs ops, which may add others, so the lock is not held for it.
  while (const std::shared_ptr<Reader> reader = Last()) {
    TP_RETURN_IF_ERROR(reader->BeforeWrite(context, traced));
    const std::lock_guard guard(lock_);
    if (!list_.empty() && !list_.back().owner_before(reader) &&
        !reader.owner_before(list_.back())) {
      list_.pop_back();
    }
  }
  return OkStatus();
}

}  // namespace tensorplug
