#include "plugins/cpu/device/allocator.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <new>
#include <string>

#include "tensorplug/handles.hpp"

namespace tp::cpu {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;
// Beyond any address space, and far enough from overflow to round up.
constexpr int64_t kMaxBytes = int64_t{1} << 60;
constexpr int64_t kMaxCached = int64_t{256} << 20;
// Blocks of up to this size do not count towards kMaxCached, which spares a
// small op two atomic instructions. Their slots hold about 200 KiB in all.
constexpr size_t kSmallBlock = 4096;
constexpr auto kRelaxed = std::memory_order_relaxed;

struct SizeClass {
  size_t index;
  size_t capacity;
};

// Capacities go 64, 80, 96, 112, 128, 160 and so on.
constexpr SizeClass ClassOf(size_t bytes) {
  const size_t last = std::max(bytes, Allocator::kAlignment) - 1;
  const size_t shift = std::bit_width(last) - 3;
  const size_t steps = (last >> shift) + 1;
  return {4 * shift + steps - 20, steps << shift};
}

constexpr size_t CapacityOf(size_t index) {
  return (5 + (index + 3) % 4) << ((index + 15) / 4);
}
static_assert(CapacityOf(ClassOf(64).index) == 64 &&
              CapacityOf(ClassOf(129).index) == 160);

// Leaves room to start on a huge page. Pages never touched cost nothing.
size_t MappedSize(size_t capacity) {
  return capacity + kHugePage + Allocator::kAlignment;
}

std::byte* AlignUp(void* address, size_t alignment) {
  return static_cast<std::byte*>(address) +
         (-reinterpret_cast<uintptr_t>(address) & (alignment - 1));
}

[[noreturn, gnu::noinline]] void ThrowExhausted(int64_t count, int64_t size) {
  int64_t bytes = 0;
  const std::string amount =
      __builtin_mul_overflow(count, size, &bytes)
          ? std::to_string(count) + " x " + std::to_string(size)
          : std::to_string(bytes);
  throw Error(TP_RESOURCE_EXHAUSTED, "cannot allocate " + amount + " bytes");
}

// The value of Block::derived while a DerivedLock is held.
Derived* LockMark(Block& block) { return reinterpret_cast<Derived*>(&block); }

}  // namespace

DerivedLock::DerivedLock(Block& block) {
  Derived* found = block.derived.exchange(LockMark(block));
  if (found == LockMark(block)) return;
  block_ = &block;
  derived.reset(found);
}

DerivedLock::~DerivedLock() {
  if (held()) block_->derived.store(derived.release());
}

inline Block* Allocator::Take(std::atomic<Block*>& slot) {
  if (slot.load(kRelaxed) == nullptr) return nullptr;
  Block* block = slot.exchange(nullptr, std::memory_order_acquire);
  if (block != nullptr && block->capacity > kSmallBlock) {
    large_cached_.fetch_sub(static_cast<int64_t>(block->capacity), kRelaxed);
  }
  return block;
}

inline bool Allocator::Keep(Block* block) {
  for (std::atomic<Block*>& slot : bins_[ClassOf(block->capacity).index]) {
    Block* empty = nullptr;
    if (slot.load(kRelaxed) == nullptr &&
        slot.compare_exchange_strong(empty, block, std::memory_order_release,
                                     kRelaxed)) {
      return true;
    }
  }
  return false;
}

Block* Allocator::Allocate(int64_t count, int64_t size) {
  static_assert(ClassOf(kMaxBytes).index < kNumClasses);
  int64_t bytes = 0;
  if (__builtin_mul_overflow(count, size, &bytes) || bytes > kMaxBytes) {
    ThrowExhausted(count, size);
  }
  const auto [index, capacity] = ClassOf(bytes);
  for (std::atomic<Block*>& slot : bins_[index]) {
    if (Block* block = Take(slot)) return block;
  }
  if (Block* block = Obtain(capacity)) return block;
  Trim(-1);
  if (Block* block = Obtain(capacity)) return block;
  ThrowExhausted(count, size);
}

Block* Allocator::Import(DLManagedTensorVersioned* managed) {
  const DLTensor& tensor = managed->dl_tensor;
  auto* data = static_cast<std::byte*>(tensor.data);
  if (data != nullptr) data += tensor.byte_offset;
  try {
    return new Block{.data = data, .imported = managed};
  } catch (const std::bad_alloc&) {
    managed->deleter(managed);
    throw;
  }
}

void Allocator::Free(Block* block) noexcept {
  DropDerived(block);
  if (DLManagedTensorVersioned* managed = block->imported) {
    delete block;
    managed->deleter(managed);
    return;
  }
  const auto capacity = static_cast<int64_t>(block->capacity);
  if (block->capacity <= kSmallBlock) {
    if (Keep(block)) return;
  } else if (capacity <= kMaxCached) {
    // Older blocks go first: the next op is likelier to ask for this size.
    if (large_cached_.fetch_add(capacity, kRelaxed) + capacity > kMaxCached) {
      Trim(kMaxCached);
    }
    if (Keep(block)) return;
    large_cached_.fetch_sub(capacity, kRelaxed);
  }
  Release(block);
}

int64_t Allocator::in_use() const {
  return std::max<int64_t>(held_.load(kRelaxed) - cached(), 0);
}

int64_t Allocator::cached() const {
  size_t small = 0;
  for (size_t index = 0; index <= ClassOf(kSmallBlock).index; ++index) {
    for (const std::atomic<Block*>& slot : bins_[index]) {
      if (slot.load(kRelaxed) != nullptr) small += CapacityOf(index);
    }
  }
  return static_cast<int64_t>(small) + large_cached_.load(kRelaxed);
}

Block* Allocator::Obtain(size_t capacity) {
  void* base = nullptr;
  std::byte* data = nullptr;
  if (capacity < kHugePage) {
    base = std::malloc(sizeof(Block) + kAlignment + capacity);
    if (base == nullptr) return nullptr;
    data = AlignUp(static_cast<Block*>(base) + 1, kAlignment);
  } else {
    base = mmap(nullptr, MappedSize(capacity), PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base == MAP_FAILED) return nullptr;
    std::byte* start = AlignUp(base, kHugePage);
#ifdef MADV_HUGEPAGE
    madvise(start, capacity, MADV_HUGEPAGE);  // Only advice: it may fail.
#endif
    data = start + kAlignment;
  }
  held_.fetch_add(static_cast<int64_t>(capacity), kRelaxed);
  return new (data - sizeof(Block))
      Block{.data = data, .capacity = capacity, .base = base};
}

void Allocator::Release(Block* block) {
  held_.fetch_sub(static_cast<int64_t>(block->capacity), kRelaxed);
  if (block->capacity < kHugePage) {
    std::free(block->base);
  } else {
    munmap(block->base, MappedSize(block->capacity));
  }
}

void Allocator::Trim(int64_t most) {
  const size_t first = next_trim_.load(kRelaxed);
  for (size_t turn = first; turn < first + kNumClasses; ++turn) {
    next_trim_.store(turn + 1, kRelaxed);
    for (std::atomic<Block*>& slot : bins_[turn % kNumClasses]) {
      if (large_cached_.load(kRelaxed) <= most) return;
      if (Block* block = Take(slot)) Release(block);
    }
  }
}

}  // namespace tp::cpu
