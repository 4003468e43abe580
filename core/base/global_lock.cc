#include "core/base/global_lock.h"

#include <pthread.h>

#include <algorithm>
#include <memory>

namespace tensorplug {
namespace {

std::recursive_mutex mutexes[2];

// The child's thread has a new id, so it cannot unlock what the parent's took.
[[maybe_unused]] const int fork_handlers = pthread_atfork(
    [] { std::ranges::for_each(mutexes, &std::recursive_mutex::lock); },
    [] { std::ranges::for_each(mutexes, &std::recursive_mutex::unlock); },
    [] { std::ranges::uninitialized_value_construct(mutexes); });

}  // namespace

std::unique_lock<std::recursive_mutex> Lock(Table table) {
  return std::unique_lock(mutexes[static_cast<int>(table)]);
}

}  // namespace tensorplug
