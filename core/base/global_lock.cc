#include "core/base/global_lock.h"

#include <pthread.h>

#include <memory>

namespace tensorplug {
namespace {

std::recursive_mutex mutexes[2];

void LockAll() {
  for (auto& mutex : mutexes) mutex.lock();
}

void UnlockAll() {
  for (auto& mutex : mutexes) mutex.unlock();
}

// The child's thread has a new id, so it cannot unlock what the parent's took.
void ResetAll() {
  for (auto& mutex : mutexes) std::construct_at(&mutex);
}

[[maybe_unused]] const int fork_handlers =
    pthread_atfork(LockAll, UnlockAll, ResetAll);

}  // namespace

std::unique_lock<std::recursive_mutex> Lock(Table table) {
  return std::unique_lock(mutexes[static_cast<int>(table)]);
}

}  // namespace tensorplug
