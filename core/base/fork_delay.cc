#include "core/base/fork_delay.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <new>
#include <set>
#include <thread>
#include <utility>

#include "core/base/global_lock.h"

namespace tensorplug {
namespace {

std::atomic<int> delaying_threads = 0;
std::atomic<int> pending_forks = 0;
thread_local int own_delays = 0;
auto* const preceded_plugins = new std::set<const void*>;

void Nap() { std::this_thread::sleep_for(std::chrono::microseconds(100)); }

void BeginDelaying() {
  while (++delaying_threads, pending_forks > 0) {
    --delaying_threads;
    while (pending_forks > 0) Nap();
  }
}

void AwaitDelays() {
  ++pending_forks;
  while (delaying_threads > (own_delays > 0 ? 1 : 0)) Nap();
}

void ForgetOtherThreads() {
  pending_forks = 0;
  delaying_threads = own_delays > 0 ? 1 : 0;
}

}  // namespace

ForkDelay::ForkDelay() {
  if (own_delays++ == 0) BeginDelaying();
}

ForkDelay::~ForkDelay() {
  if (--own_delays == 0) --delaying_threads;
}

ForkDelay::Pause::Pause() : depth_(std::exchange(own_delays, 0)) {
  if (depth_ > 0) --delaying_threads;
}

ForkDelay::Pause::~Pause() {
  if (depth_ > 0) BeginDelaying();
  own_delays = depth_;
}

void ForkDelay::Precede(const void* plugin) {
  auto lock = Lock(Table::kRecords);
  if (!preceded_plugins->insert(plugin).second) return;
  lock.unlock();
  // The handler that was registered last runs first.
  if (pthread_atfork(
          AwaitDelays, [] { --pending_forks; }, ForgetOtherThreads) != 0) {
    throw std::bad_alloc();
  }
}

}  // namespace tensorplug
