#ifndef TENSORPLUG_CORE_BASE_LRU_CACHE_H_
#define TENSORPLUG_CORE_BASE_LRU_CACHE_H_

#include <list>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

namespace tensorplug {

// Keeps the values of the most recently used keys. It has no lock of its own.
template <typename Value>
class LruCache {
 public:
  explicit LruCache(size_t capacity) : capacity_(capacity) {}

  const Value* Find(std::string_view key) {
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return &found->second->second;
  }

  // Returns the value that had to go, if any did.
  Value Insert(std::string key, Value value) {
    if (Find(key) != nullptr) return value;
    // Apart until it is indexed, in case there is no memory for that.
    Entries entry;
    entry.emplace_front(std::move(key), std::move(value));
    index_[entry.front().first] = entry.begin();
    entries_.splice(entries_.begin(), entry);
    if (entries_.size() <= capacity_) return {};
    Value evicted = std::move(entries_.back().second);
    index_.erase(entries_.back().first);
    entries_.pop_back();
    return evicted;
  }

  void Clear() {
    index_.clear();
    entries_.clear();
  }

 private:
  using Entries = std::list<std::pair<std::string, Value>>;

  const size_t capacity_;
  Entries entries_;  // The most recent first.
  std::unordered_map<std::string_view, typename Entries::iterator> index_;
};

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_BASE_LRU_CACHE_H_
