#include "plugins/cpu/compile/weight_cache.h"

#include <algorithm>
#include <limits>
#include <map>
#include <utility>

namespace tp::cpu {
namespace {

// A program may be given a different slice of one tensor at each run, and must
// not fill the memory with packed copies. These bound the number of matrices in
// a block's cache, and their packed size as a multiple of the memory that they
// span.
constexpr size_t kMaxCachedMatrices = 1024;
constexpr int64_t kMaxCoverage = 2;

}  // namespace

struct WeightCache::Entry {
  Packed::weak_type packed;
  Packed own;  // Null if programs own it.
  const void* last_program = nullptr;
  int64_t sightings = 0;
};

struct WeightCache::Contents : Derived {
  uint64_t stamp = 0;
  std::map<MatrixKey, Entry> entries;
  // Of the matrices that it owns: their bytes, and the first and last at which
  // one starts.
  int64_t bytes = 0;
  int64_t first = std::numeric_limits<int64_t>::max();
  int64_t last = std::numeric_limits<int64_t>::min();
};

MatrixKey KeyOf(const Operand& matrix, int64_t offset) {
  MatrixKey key(3 + 2 * matrix.shape.size());
  key[0] = offset + matrix.offset * SizeOf(matrix.dtype);
  key[1] = matrix.dtype.code;
  key[2] = matrix.dtype.bits;
  std::ranges::copy(matrix.strides,
                    std::ranges::copy(matrix.shape, key.begin() + 3).out);
  return key;
}

WeightCache::WeightCache(const TpTensor& tensor)
    : tensor_(tensor), lock_(*static_cast<Block*>(tensor.payload)) {
  if (!lock_.held()) return;
  const uint64_t stamp = api->stamp(&tensor);
  contents_ = static_cast<Contents*>(lock_.derived.get());
  if (contents_ != nullptr && contents_->stamp == stamp) return;
  lock_.derived.reset(contents_ = nullptr);
  if (stamp == 0) return;
  lock_.derived.reset(contents_ = new Contents);
  contents_->stamp = stamp;
}

WeightCache::Entry* WeightCache::EntryOf(const Operand& matrix) {
  if (contents_ == nullptr) return nullptr;
  auto& entries = contents_->entries;
  const MatrixKey key = KeyOf(matrix, tensor_.offset);
  const bool fits = entries.size() < kMaxCachedMatrices;
  return fits || entries.contains(key) ? &entries[key] : nullptr;
}

Packed WeightCache::Find(const Operand& matrix) {
  const Entry* entry = EntryOf(matrix);
  return entry != nullptr ? entry->packed.lock() : nullptr;
}

void WeightCache::Share(const Operand& matrix, const Packed& packed) {
  if (Entry* entry = EntryOf(matrix)) entry->packed = packed;
}

Packed WeightCache::See(const Operand& matrix, const void* program,
                        const std::function<Packed()>& pack) {
  Entry* entry = EntryOf(matrix);
  if (entry == nullptr) return nullptr;
  if (Packed packed = entry->packed.lock()) return packed;
  const bool again = std::exchange(entry->last_program, program) == program;
  if (++entry->sightings < 3 && !again) return nullptr;

  const int64_t start = KeyOf(matrix, tensor_.offset)[0];
  const int64_t bytes = matrix.count() * SizeOf(matrix.dtype);
  const int64_t first = std::min(contents_->first, start);
  const int64_t last = std::max(contents_->last, start);
  const int64_t span =
      std::max<int64_t>(last - first + bytes, tp_num_bytes(&tensor_));
  if (contents_->bytes + bytes > kMaxCoverage * span) return nullptr;
  entry->packed = entry->own = pack();
  contents_->bytes += bytes;
  contents_->first = first;
  contents_->last = last;
  return entry->own;
}

}  // namespace tp::cpu
