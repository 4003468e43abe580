// The streams of a made-up GPU, whose memory is the host's.
//
// A stream runs its tasks in order, each as soon as the task's signals are set.
// So nothing is late unless a test holds a stream back, and then everything
// that depends on that stream is: races come out the same way at every run.

#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

namespace tp::pjrt {

// Tests may use any other number for a stream of their own.
inline constexpr intptr_t kDefaultStream = 1;
inline constexpr intptr_t kImportStream = 7;
inline constexpr intptr_t kComputeStream = 8;
inline constexpr intptr_t kCopyStream = 9;

// Set when a task has run.
struct Signal {
  bool is_set = false;
  std::vector<std::function<void()>> callbacks;
};
using Signals = std::vector<std::shared_ptr<Signal>>;

// Guards all of the double's state. The functions below need it held.
std::recursive_mutex& GlobalLock();

std::shared_ptr<Signal> Enqueue(intptr_t stream, Signals after = {},
                                std::function<void()> task = nullptr);
// A signal for the end of what each stream has queued now.
Signals EndsOfAllStreams();
// Releases the lock while it waits.
void WaitFor(const Signal& signal);

}  // namespace tp::pjrt
