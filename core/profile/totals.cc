#include "core/profile/totals.h"

#include <absl/cleanup/cleanup.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <initializer_list>
#include <iterator>
#include <system_error>

namespace tensorplug {
namespace {

// A file starts with this. Change it with the layout of Totals.
constexpr uint64_t kTotalsFormat = 0x7470'7072'6f66'0001;

// FNV-1a, which is the same in every process. Never 0.
uint64_t KeyOfTexts(std::initializer_list<std::string_view> texts,
                    RanAs how = {}) {
  constexpr uint64_t kPrime = 0x100000001b3;
  uint64_t hash = 0xcbf29ce484222325 + static_cast<uint64_t>(how);
  for (const std::string_view text : texts) {
    hash *= kPrime;
    for (const char c : text) hash = (hash ^ static_cast<uint8_t>(c)) * kPrime;
  }
  return std::max<uint64_t>(hash, 1);
}

// New shapes replace the entry of the lowest rank, and inherit that rank. This
// is the Space-Saving algorithm: with eight entries, it is sure to keep any
// shapes that more than an eighth of the calls have.
void CountShapes(OpTotal& total, std::string_view shapes) {
  const uint64_t key = KeyOfTexts({shapes});
  auto place = std::ranges::find(total.usual, key, &OpTotal::Usual::key);
  if (place == total.usual.end()) {
    place = std::ranges::min_element(total.usual, {}, &OpTotal::Usual::rank);
    place->key = key;
    place->calls = 0;
    place->shapes.Set(shapes);
  }
  ++place->calls;
  ++place->rank;
}

}  // namespace

class Totals::Guard {
 public:
  explicit Guard(Totals& totals) : mutex_(&totals.mutex_) {
    // A process that died with the lock has at worst miscounted one call.
    if (pthread_mutex_lock(mutex_) == EOWNERDEAD) {
      pthread_mutex_consistent(mutex_);
    }
  }
  Guard(const Guard&) = delete;
  Guard& operator=(const Guard&) = delete;
  ~Guard() { pthread_mutex_unlock(mutex_); }

 private:
  pthread_mutex_t* mutex_;
};

template <typename Total, size_t N>
Total* Totals::Places<Total, N>::Find(uint64_t key) {
  size_t i = (key >> 24) % N;
  while (all[i].key != key && all[i].key != 0) i = (i + 1) % N;
  if (all[i].key == 0) {
    if (used >= N / 4 * 3) return nullptr;
    ++used;
    all[i].key = key;
  }
  return &all[i];
}

void Totals::Unmap::operator()(Totals* totals) const {
  munmap(totals, sizeof *totals);
}

StatusOr<Totals::Owner> Totals::New() {
  void* memory = mmap(nullptr, sizeof(Totals), PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return OutOfMemory();
  Owner totals(static_cast<Totals*>(memory));
  totals->SetUp();
  return totals;
}

StatusOr<Totals::Owner> Totals::Open(const char* path) {
  const auto failure = [&](int cause) {
    return Fail(TP_UNAVAILABLE, "{}: {}", path,
                std::generic_category().message(cause));
  };
  const auto foreign = [&] {
    return Invalid("{} is not a profile of this version of tensorplug", path);
  };
  const int file = open(path, O_RDWR | O_CLOEXEC);
  if (file < 0) return failure(errno);
  const absl::Cleanup close_file = [file] { close(file); };
  struct stat facts = {};
  if (fstat(file, &facts) != 0) return failure(errno);
  const bool is_new = facts.st_size == 0;
  if (!is_new && facts.st_size != sizeof(Totals)) return foreign();
  // On a full disk, a write to a hole in the file would end the process.
  const int cause = is_new ? posix_fallocate(file, 0, sizeof(Totals)) : 0;
  if (cause != 0) return failure(cause);
  void* memory = mmap(nullptr, sizeof(Totals), PROT_READ | PROT_WRITE,
                      MAP_SHARED, file, 0);
  if (memory == MAP_FAILED) return failure(errno);
  Owner totals(static_cast<Totals*>(memory));
  if (is_new) totals->SetUp();
  if (totals->format_ != kTotalsFormat) return foreign();
  return totals;
}

void Totals::SetUp() {
  pthread_mutexattr_t kind;
  pthread_mutexattr_init(&kind);
  pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(&mutex_, &kind);
  pthread_mutexattr_destroy(&kind);
  format_ = kTotalsFormat;
}

OpTotal* Totals::Find(const Op& op) {
  OpTotal* total = ops_.Find(KeyOfTexts({op.device, op.name}, op.how));
  if (total != nullptr && total->calls == 0) {
    total->device.Set(op.device);
    total->op.Set(op.name);
    total->how = op.how;
  }
  return total;
}

void Totals::AddCall(const Op& op, std::string_view shapes, int64_t moved) {
  const Guard guard(*this);
  OpTotal* total = Find(op);
  if (total == nullptr) {
    ++dropped_;
    return;
  }
  ++total->calls;
  total->moved += moved;
  CountShapes(*total, shapes);
}

void Totals::AddTime(const Op& op, int64_t time) {
  const Guard guard(*this);
  if (OpTotal* total = Find(op)) total->time += time;
}

void Totals::AddLoss(const Op& op, const Loss& loss, int64_t time) {
  const Guard guard(*this);
  LossTotal* total = losses_.Find(KeyOfTexts(
      {op.device, loss.kernel, loss.primitives, loss.outer}, op.how));
  if (total == nullptr) return;
  if (total->time == 0) {
    total->device.Set(op.device);
    total->kernel.Set(loss.kernel);
    // The list is kept whole or not at all, since only all of its kernels
    // together would end the fallback.
    if (loss.primitives.size() <= decltype(total->primitives)::kRoom) {
      total->primitives.Set(loss.primitives);
    }
    total->outer.Set(loss.outer);
    total->how = op.how;
  }
  total->time += time;
}

void Totals::AddUnreported(int64_t calls) {
  const Guard guard(*this);
  unreported_ += calls;
}

Totals::Snapshot Totals::Read() {
  const Guard guard(*this);
  Snapshot now = {.dropped = dropped_, .unreported = unreported_};
  std::ranges::copy_if(ops_.all, std::back_inserter(now.ops),
                       [](const OpTotal& op) { return op.calls > 0; });
  std::ranges::copy_if(losses_.all, std::back_inserter(now.losses),
                       [](const LossTotal& loss) { return loss.time > 0; });
  return now;
}

}  // namespace tensorplug
