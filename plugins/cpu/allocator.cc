#include "plugins/cpu/allocator.h"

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

// Leaves room to start on a huge page. Pages never touched cost nothing.
size_t MappedSize(size_t capacity) {
  return capacity + kHugePage + Allocator::kAlignment;
}

std::byte* AlignUp(void* address, size_t alignment) {
  return static_cast<std::byte*>(address) +
         (-reinterpret_cast<uintptr_t>(address) & (alignment - 1));
}

[[noreturn]] void ThrowExhausted(const std::string& bytes) {
  throw Error(TP_RESOURCE_EXHAUSTED, "cannot allocate " + bytes + " bytes");
}

}  // namespace

Block* Allocator::Allocate(int64_t count, int64_t size) {
  static_assert(ClassOf(kMaxBytes).index < kNumClasses);
  int64_t bytes = 0;
  if (__builtin_mul_overflow(count, size, &bytes)) {
    ThrowExhausted(std::to_string(count) + " x " + std::to_string(size));
  }
  if (bytes > kMaxBytes) ThrowExhausted(std::to_string(bytes));

  const auto [index, capacity] = ClassOf(bytes);
  Block* block = nullptr;
  for (std::atomic<Block*>& slot : bins_[index]) {
    if (slot.load(kRelaxed) == nullptr) continue;
    block = slot.exchange(nullptr, std::memory_order_acquire);
    if (block != nullptr) break;
  }
  if (block == nullptr) block = Obtain(capacity);
  if (block == nullptr) {
    Trim(0);
    block = Obtain(capacity);
    if (block == nullptr) ThrowExhausted(std::to_string(bytes));
  }
  in_use_.fetch_add(static_cast<int64_t>(capacity), kRelaxed);
  return block;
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
  if (DLManagedTensorVersioned* managed = block->imported) {
    delete block;
    managed->deleter(managed);
    return;
  }
  const auto capacity = static_cast<int64_t>(block->capacity);
  const bool keep = capacity <= kMaxCached;
  // Older blocks go first: the next op is likelier to ask for this size.
  if (keep && cached() + capacity > kMaxCached) Trim(kMaxCached - capacity);
  in_use_.fetch_sub(capacity, kRelaxed);
  if (keep) {
    for (std::atomic<Block*>& slot : bins_[ClassOf(capacity).index]) {
      Block* empty = nullptr;
      if (slot.load(kRelaxed) == nullptr &&
          slot.compare_exchange_strong(empty, block, std::memory_order_release,
                                       kRelaxed)) {
        return;
      }
    }
  }
  Release(block);
}

int64_t Allocator::cached() const {
  return std::max<int64_t>(held_.load(kRelaxed) - in_use(), 0);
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

void Allocator::Trim(int64_t most_cached) {
  for (size_t turn = 0; turn < kNumClasses; ++turn) {
    Bin& bin = bins_[next_trim_.fetch_add(1, kRelaxed) % kNumClasses];
    for (std::atomic<Block*>& slot : bin) {
      if (cached() <= most_cached) return;
      if (slot.load(kRelaxed) == nullptr) continue;
      Block* block = slot.exchange(nullptr, std::memory_order_acquire);
      if (block != nullptr) Release(block);
    }
  }
}

}  // namespace tp::cpu
