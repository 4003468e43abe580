#ifndef TENSORPLUG_SUPPORT_LRU_CACHE_H_
#define TENSORPLUG_SUPPORT_LRU_CACHE_H_

#include <list>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

namespace tp::support {

// A map from strings to values that holds at most `capacity` entries, and
// evicts the least recently used one to make room. It has no lock of its own.
// If an insertion runs out of memory, it throws and leaves the cache as it was.
template <typename Value>
class LruCache {
 public:
  explicit LruCache(size_t capacity) : capacity_(capacity) {}

  // Returns null if `key` is absent. A hit counts as a use.
  const Value* Find(std::string_view key) {
    // The same key as last time, which is common, needs no hashing.
    if (entries_.empty() || entries_.front().first != key) {
      const auto found = index_.find(key);
      if (found == index_.end()) return nullptr;
      entries_.splice(entries_.begin(), entries_, found->second);
    }
    return &entries_.front().second;
  }

  // Returns the evicted value, so that the caller can destroy it outside its
  // lock: the oldest one, `value` itself if `key` is present, or else
  // `Value{}`.
  Value Insert(std::string key, Value value) {
    if (Find(key) != nullptr) return value;
    // The entry joins the list only once it is indexed, which may throw.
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

  // The value that was used last, or `Value{}`.
  Value Newest() const {
    return entries_.empty() ? Value{} : entries_.front().second;
  }

  size_t capacity() const { return capacity_; }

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

}  // namespace tp::support

#endif  // TENSORPLUG_SUPPORT_LRU_CACHE_H_
