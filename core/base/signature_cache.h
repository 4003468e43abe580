#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "core/base/shape.h"
#include "core/base/word_lock.h"
#include "support/lru_cache.h"

namespace tensorplug {

// Everything that a cached value depends on, as a list of 64-bit words.
class CacheKey {
 public:
  void Add(int64_t word) { words_.push_back(word); }
  void Add(DLDataType dtype) { Add(dtype.code << 8 | dtype.bits); }
  void Add(Ints list) {
    Add(std::ssize(list));
    for (const int64_t word : list) Add(word);
  }
  void Add(const TpAttr& attr);
  void AddTypeOf(const TpTensor& x) {
    Add(reinterpret_cast<intptr_t>(x.device));
    Add(int64_t{x.varies} << 16 | x.dtype.code << 8 | x.dtype.bits);
    Add(ShapeOf(x));
  }

  std::string_view bytes() const {
    return {reinterpret_cast<const char*>(words_.data()),
            words_.size() * sizeof(int64_t)};
  }

 private:
  fmt::basic_memory_buffer<int64_t, 64> words_;
};

// Keeps what was traced, compiled or decided for the signatures that were used
// last. Every such cache in the runtime is one of these: a jitted function's
// programs, a piece's, a program's derivatives, and the routes of a device's
// ops. Equal keys must always be used with the same type of value.
//
// Any thread may use it. Values are made and destroyed outside its lock, so two
// threads may make the same one, and a value outlives its eviction while in
// use. The child of a fork may find it empty.
class SignatureCache {
 public:
  explicit SignatureCache(size_t capacity) : entries_(capacity) {}

  template <typename T>
  std::optional<std::shared_ptr<T>> Find(const CacheKey& key) {
    const auto lock = Lock();
    const auto* found = entries_.Find(key.bytes());
    if (found == nullptr) return std::nullopt;
    return std::static_pointer_cast<T>(*found);
  }

  // The value that was used last, or null.
  template <typename T>
  std::shared_ptr<T> Newest() {
    const auto lock = Lock();
    return std::static_pointer_cast<T>(entries_.Newest());
  }

  // Returns the value that was dropped: the oldest, `value` if the key is
  // taken, or null.
  std::shared_ptr<void> Insert(const CacheKey& key,
                               const std::shared_ptr<void>& value);

  // Finds the value, or keeps the one that `make` gives, even if that is null.
  // An error is not kept.
  template <typename T, typename Make>
  StatusOr<std::shared_ptr<T>> Get(const CacheKey& key, Make make) {
    if (auto found = Find<T>(key)) return *std::move(found);
    StatusOr<std::shared_ptr<T>> made = make();
    if (made.ok()) Insert(key, *made);
    return made;
  }

  // For when no other thread can be using the cache.
  void Clear() {
    const auto lock = Lock();
    entries_.Clear();
  }

 private:
  std::unique_lock<WordLock> Lock() {
    // The entries are abandoned, as they cannot be destroyed half changed.
    if (lock_.lock()) std::construct_at(&entries_, entries_.capacity());
    return {lock_, std::adopt_lock};
  }

  WordLock lock_;
  tp::support::LruCache<std::shared_ptr<void>> entries_;
};

}  // namespace tensorplug
