// Time and threads: queued work, late failures, concurrent calls and fork.

#include <fmt/format.h>

#include <chrono>
#include <cstdio>
#include <future>
#include <latch>

#include "tests/conformance/case.h"
#include "tests/conformance/logbook.h"
#include "tests/conformance/subject.h"
#include "tests/conformance/worker.h"

namespace tp::conformance {
namespace {

// Long enough for the host to get ahead of a queue, and for a pool to wake.
constexpr int64_t kLong = int64_t{1} << 18;

void Chain(Subject& subject) {
  const Op combine = subject.Combine();
  const Array a = subject.Numbers({kLong}, 1);
  const Array b = subject.Numbers({kLong}, 2);
  Step(fmt::format("a chain of 8 {} over {}, read without a wait",
                   combine.get()->name, TypeText(a)));
  const auto run = [&](const Device& device) {
    const Tensor y = Upload(b, device);
    std::vector<Tensor> links = {Upload(a, device)};
    while (links.size() <= 8) links.push_back(combine({links.back(), y}));
    return Download(links.back());
  };
  ExpectSame(kOrder, run(Reference()), run(subject.device()));
}

void Wait(Subject& subject) {
  Step("a wait for one tensor, and one for all");
  subject.Drain();
  const Tensor x = subject.Work(subject.device(), 0, kLong);
  {
    const InHook running("wait");
    Check(api->wait(nullptr, subject.device().get(), x.get()));
    Check(api->wait(nullptr, subject.device().get(), nullptr));
  }
  ExpectSame(kOrder, Download(subject.Work(Reference(), 0, kLong)),
             Download(x));
}

void ReleasedInputs(Subject& subject) {
  Step("ops whose inputs are released at once, and their memory asked for");
  const Array junk(subject.dtype(), {kLong});
  const Tensor x = subject.Work(subject.device(), 0, kLong);
  std::vector<Tensor> successors(8);
  for (Tensor& tensor : successors) tensor = Upload(junk, subject.device());
  ExpectSame(kKeepsAlive, Download(subject.Work(Reference(), 0, kLong)),
             Download(x));
}

void WriteAfterRead(Subject& subject) {
  Step("an op, then a write to its input, then a read of its result");
  const Op combine = subject.Combine();
  const auto run = [&](const Device& device) {
    const Tensor x = Upload(subject.Numbers({kLong}, 1), device);
    const Tensor y = Upload(subject.Numbers({kLong}, 2), device);
    const Tensor before = combine({x, y});
    const Tensor written = Op("assign")({x, y});
    return Download(combine({before, written}));
  };
  ExpectSame(kOrder, run(Reference()), run(subject.device()));
}

void DeferredError(Subject& subject) {
  const Device& device = subject.device();
  if (!subject.Holds(kDtypeOf<int64_t>)) {
    throw Unsupported("the device holds no indices");
  }
  Step("take with index 7 of 7 elements, and an op on its result");
  const Op combine = subject.Combine();
  const Tensor earlier = subject.Work(device, 1);
  const Tensor x = Upload(subject.Numbers({7}), device);
  std::vector<Tensor> poisoned;
  try {
    poisoned.push_back(
        Op("take")({x, Tensor::FromVector<int64_t>({7}, {1}, device)}));
    poisoned.push_back(combine({x, poisoned.back()}));
  } catch (const Error& error) {
    if (error.code() == TP_INTERNAL) throw;
  }
  subject.ExpectWorks(kDeferredErrors);
  for (const Tensor& tensor : poisoned) {
    Array values(tensor->dtype, {tp_num_elements(tensor.get())});
    for (TpError* error :
         {api->to_host(nullptr, tensor.get(), values.bytes.data(),
                       values.bytes.size()),
          api->wait(nullptr, device.get(), tensor.get())}) {
      if (error == nullptr) {
        throw Violation(kDeferredErrors,
                        "an error from each read of either, and each wait",
                        "success");
      }
      api->error_free(error);
    }
  }
  ExpectSame(kDeferredErrors, Download(subject.Work(Reference(), 1)),
             Download(earlier));
  subject.ExpectWorks(kDeferredErrors);
}

// The runtime takes turns for a device that is not thread-safe, whose hooks
// must still work on any thread.
void Threads(Subject& subject) {
  constexpr int kCallers = 4;
  constexpr int kLeastRounds = 4;
  constexpr std::chrono::milliseconds kDuration(300);
  Step(fmt::format("copies and ops from {} threads at once", kCallers));
  const Op combine = subject.Combine();
  const auto chain = [&](Tensor x, const Tensor& y) {
    for (int link = 0; link < 4; ++link) x = combine({x, y});
    return x;
  };
  // Made beforehand, so that the threads spend their time in the device.
  struct Task {
    Array own;
    Tensor shared;
    Array expected;
  };
  std::vector<std::vector<Task>> tasks(kCallers);
  for (const int64_t length : {int64_t{1000}, kLong}) {
    const Array common = subject.Numbers({length});
    const Tensor shared = Upload(common, subject.device());
    for (int thread = 0; thread < kCallers; ++thread) {
      const Array own = subject.Numbers({length}, 1 + thread);
      tasks[thread].push_back({own, shared,
                               Download(chain(Upload(own, Reference()),
                                              Upload(common, Reference())))});
    }
  }
  std::latch start(kCallers);
  const auto work = [&](int thread) {
    using Clock = std::chrono::steady_clock;
    start.arrive_and_wait();
    const Clock::time_point end = Clock::now() + kDuration;
    Tensor result;
    for (int round = 0; round < kLeastRounds || Clock::now() < end; ++round) {
      for (const Task& task : tasks[thread]) {
        result = chain(Upload(task.own, subject.device()), task.shared);
        ExpectSame(kThreads, task.expected, Download(result));
      }
    }
    return result;  // To be released on another thread.
  };
  std::vector<std::future<Tensor>> threads(kCallers);
  for (int i = 0; i < kCallers; ++i) {
    threads[i] = std::async(std::launch::async, work, i);
  }
  for (std::future<Tensor>& thread : threads) thread.get();
}

void Fork(Subject& subject) {
  if (!subject.Declares(TP_DEVICE_FORK_SAFE)) {
    throw Unsupported("the device is not fork-safe");
  }
  Step("an old tensor and new work, in the child of a fork");
  const Array expected = Download(subject.Work(Reference(), 0, kLong));
  const Tensor old = subject.Work(subject.device(), 0, kLong);
  subject.Drain();
  const int status = InChild([&] {
    try {
      ExpectSame(kFork, expected, Download(old));
      ExpectSame(kFork, expected,
                 Download(subject.Work(subject.device(), 0, kLong)));
      return 0;
    } catch (const std::exception& error) {
      std::puts(error.what());
      return 1;
    }
  });
  if (status != 0) {
    throw Violation(kFork, "the same results as in the parent",
                    "the child ended with " + DescribeEnd(status));
  }
  subject.ExpectWorks(kFork);
}

// A kernel that is plainly wrong would fail every case here.
template <void (*kRun)(Subject&)>
void Timing(Subject& subject) {
  subject.ExpectCombines(kLong);
  kRun(subject);
}

constexpr Case kCases[] = {
    {"time.chain", kOrder, Timing<Chain>},
    {"time.wait", kOrder, Timing<Wait>},
    {"time.write_after_read", kOrder, Timing<WriteAfterRead>},
    {"time.released_inputs", kKeepsAlive, Timing<ReleasedInputs>},
    {"time.deferred_error", kDeferredErrors, Timing<DeferredError>},
    {"time.threads", kThreads, Timing<Threads>},
    {"time.fork", kFork, Timing<Fork>},
};

}  // namespace

std::span<const Case> OrderingCases() { return kCases; }

}  // namespace tp::conformance
