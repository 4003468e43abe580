#include "tests/plugins/tpu/double/streams.h"

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <map>
#include <utility>

namespace tp::pjrt {
namespace {

struct Task {
  Signals after;
  std::function<void()> run;
  std::shared_ptr<Signal> done;
};

struct Stream {
  bool CanGoOn() const {
    return !held && !tasks.empty() &&
           std::ranges::all_of(tasks.front().after, &Signal::is_set);
  }

  bool held = false;
  std::deque<Task> tasks;
};

auto& streams = *new std::map<intptr_t, Stream>;
auto& progress = *new std::condition_variable_any;

void RunWhatCan() {
  for (auto next = streams.begin(); next != streams.end();) {
    Stream& stream = next++->second;
    if (!stream.CanGoOn()) continue;
    const Task task = std::move(stream.tasks.front());
    stream.tasks.pop_front();
    if (task.run) task.run();
    task.done->is_set = true;
    for (const auto& callback : std::exchange(task.done->callbacks, {}))
      callback();
    next = streams.begin();
  }
  progress.notify_all();
}

}  // namespace

std::recursive_mutex& GlobalLock() {
  static auto& mutex = *new std::recursive_mutex;
  return mutex;
}

std::shared_ptr<Signal> Enqueue(intptr_t stream, Signals after,
                                std::function<void()> task) {
  auto done = std::make_shared<Signal>();
  streams[stream].tasks.push_back({std::move(after), std::move(task), done});
  RunWhatCan();
  return done;
}

Signals EndsOfAllStreams() {
  Signals ends;
  for (const auto& [number, stream] : streams) {
    if (!stream.tasks.empty()) ends.push_back(stream.tasks.back().done);
  }
  return ends;
}

void WaitFor(const Signal& signal) {
  progress.wait(GlobalLock(), [&] { return signal.is_set; });
}

// ----- For tests, which play the other libraries.

extern "C" void DoubleHold(intptr_t stream, bool held) {
  const std::lock_guard lock(GlobalLock());
  streams[stream].held = held;
  RunWhatCan();
}

extern "C" void DoubleCopy(intptr_t stream, void* to, const void* from,
                           size_t bytes) {
  const std::lock_guard lock(GlobalLock());
  Enqueue(stream, {}, [=] { std::memcpy(to, from, bytes); });
}

}  // namespace tp::pjrt
