// The memory behind tensors.

#ifndef TENSORPLUG_PLUGINS_CPU_DEVICE_ALLOCATOR_H_
#define TENSORPLUG_PLUGINS_CPU_DEVICE_ALLOCATOR_H_

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "tensorplug/plugin.h"

namespace tp::cpu {

// Data that was computed from a block's elements and is kept with the block,
// such as packed weights.
struct Derived {
  virtual ~Derived() = default;
};

// A tensor's payload. If we allocated the memory, this header lies just before
// `data`.
struct Block {
  std::byte* data;
  size_t capacity;
  void* base;                          // What the system gave us.
  DLManagedTensorVersioned* imported;  // The owner of `data`, if we are not.
  std::atomic<Derived*> derived = nullptr;  // Owned. Use a DerivedLock.
};

// Tries to lock a block's Derived data, and fails if another thread holds the
// lock. It never waits, since a fork may leave a lock held.
class DerivedLock {
 public:
  explicit DerivedLock(Block& block);
  DerivedLock(const DerivedLock&) = delete;
  DerivedLock& operator=(const DerivedLock&) = delete;
  ~DerivedLock();

  bool held() const { return block_ != nullptr; }

  std::unique_ptr<Derived> derived;  // Goes back to the block, if it is held.

 private:
  Block* block_ = nullptr;
};

// Frees what was derived from a block that is about to change. `payload` may be
// null.
inline void DropDerived(void* payload) {
  auto* block = static_cast<Block*>(payload);
  if (block != nullptr && block->derived.load(std::memory_order_relaxed))
      [[unlikely]] {
    DerivedLock(*block).derived.reset();
  }
}

// The address of a tensor's element 0.
inline std::byte* DataOf(const TpTensor& tensor) {
  const auto* block = static_cast<const Block*>(tensor.payload);
  return block != nullptr ? block->data + tensor.offset : nullptr;
}

// Hands out aligned blocks and keeps freed ones for reuse, since touching fresh
// pages costs more than most ops do.
//
// Sizes are rounded up to one of four classes per power of two, and each class
// has a few atomic slots for freed blocks. There is no lock, so none can be
// contended, or left held by a fork.
class Allocator {
 public:
  static constexpr size_t kAlignment = 64;

  Allocator() = default;
  Allocator(const Allocator&) = delete;
  Allocator& operator=(const Allocator&) = delete;
  ~Allocator() { Trim(-1); }

  // Room for `count` elements of `size` bytes, or TP_RESOURCE_EXHAUSTED.
  Block* Allocate(int64_t count, int64_t size);
  // A block over foreign memory. Takes `managed` over even if it throws.
  static Block* Import(DLManagedTensorVersioned* managed);
  void Free(Block* block) noexcept;

  // In bytes. They are only estimates while other threads allocate.
  int64_t in_use() const;
  int64_t cached() const;

 private:
  static constexpr size_t kNumClasses = 224;
  static constexpr size_t kSlots = 8;
  struct alignas(kAlignment) Bin : std::array<std::atomic<Block*>, kSlots> {};

  Block* Take(std::atomic<Block*>& slot);
  bool Keep(Block* block);
  Block* Obtain(size_t capacity);
  void Release(Block* block);
  // Releases cached blocks until the large ones take at most `most` bytes. A
  // negative `most` releases every cached block.
  void Trim(int64_t most);

  std::array<Bin, kNumClasses> bins_{};
  std::atomic<int64_t> held_ = 0;  // In use or cached.
  std::atomic<int64_t> large_cached_ = 0;
  std::atomic<size_t> next_trim_ = 0;  // Classes take turns to be evicted.
};

// A kernel's temporary memory.
class Scratch {
 public:
  Scratch(Allocator& allocator, int64_t count, int64_t size)
      : allocator_(allocator),
        block_(count > 0 ? allocator.Allocate(count, size) : nullptr) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    if (block_ != nullptr) allocator_.Free(block_);
  }

  // Null if there are no elements.
  template <typename T = std::byte>
  T* data() const {
    return block_ != nullptr ? reinterpret_cast<T*>(block_->data) : nullptr;
  }

 private:
  Allocator& allocator_;
  Block* block_;
};

// Temporary memory that lies in the object itself if it is small.
template <int64_t kBytes>
class SmallScratch {
 public:
  SmallScratch(Allocator& allocator, int64_t bytes)
      : large_(allocator, bytes > kBytes ? bytes : 0, 1) {}

  std::byte* data() { return large_.data() ? large_.data() : small_.data(); }

 private:
  alignas(Allocator::kAlignment) std::array<std::byte, kBytes> small_;
  Scratch large_;
};

}  // namespace tp::cpu

#endif  // TENSORPLUG_PLUGINS_CPU_DEVICE_ALLOCATOR_H_
