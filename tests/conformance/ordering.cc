// Time and threads: queued work, late failures, concurrent calls and fork.

#include <fmt/format.h>

#include <chrono>
#include <cstdio>
#include <future>
#include <latch>

#include "tests/conformance/case.h"
#include "tests/conformance/progress.h"
#include "tests/conformance/tested_device.h"
#include "tests/conformance/worker.h"

namespace tp::conformance {
namespace {

// Long enough for the host to get ahead of a queue, and for a pool to wake.
constexpr int64_t kLong = int64_t{1} << 18;

void Chain(TestedDevice& tested) {
  const Op binary_op = tested.BinaryOp();
  const Array a = tested.SmallIntegers({kLong}, 1);
  const Array b = tested.SmallIntegers({kLong}, 2);
  BeginStep(fmt::format("a chain of 8 {} over {}, read without a wait",
                        binary_op.get()->name, TypeText(a)));
  const auto run = [&](const Device& device) {
    const Tensor y = Upload(b, device);
    std::vector<Tensor> links = {Upload(a, device)};
    while (links.size() <= 8) links.push_back(binary_op({links.back(), y}));
    return Download(links.back());
  };
  ExpectSame(kOrder, run(Reference()), run(tested.device()));
}

void Wait(TestedDevice& tested) {
  BeginStep("a wait for one tensor, and one for all");
  tested.Drain();
  const Tensor x = tested.SubmitChain(tested.device(), 0, kLong);
  {
    const HookScope running("wait");
    Check(api->wait(nullptr, tested.device().get(), x.get()));
    Check(api->wait(nullptr, tested.device().get(), nullptr));
  }
  ExpectSame(kOrder, Download(tested.SubmitChain(Reference(), 0, kLong)),
             Download(x));
}

void ReleasedInputs(TestedDevice& tested) {
  BeginStep(
      "ops whose inputs are released at once, then new tensors of that size");
  const Array junk(tested.dtype(), {kLong});
  const Tensor x = tested.SubmitChain(tested.device(), 0, kLong);
  std::vector<Tensor> successors(8);
  for (Tensor& tensor : successors) tensor = Upload(junk, tested.device());
  ExpectSame(kKeepsAlive, Download(tested.SubmitChain(Reference(), 0, kLong)),
             Download(x));
}

void WriteAfterRead(TestedDevice& tested) {
  BeginStep("an op, then a write to its input, then a read of its result");
  const Op binary_op = tested.BinaryOp();
  const auto run = [&](const Device& device) {
    const Tensor x = Upload(tested.SmallIntegers({kLong}, 1), device);
    const Tensor y = Upload(tested.SmallIntegers({kLong}, 2), device);
    const Tensor before = binary_op({x, y});
    const Tensor written = Op("assign")({x, y});
    return Download(binary_op({before, written}));
  };
  ExpectSame(kOrder, run(Reference()), run(tested.device()));
}

void DeferredError(TestedDevice& tested) {
  const Device& device = tested.device();
  BeginStep("take with index 7 of 7 elements, and an op on its result");
  const Op binary_op = tested.BinaryOp();
  const Tensor earlier = tested.SubmitChain(device, 1);
  const Tensor x = Upload(tested.SmallIntegers({7}), device);
  const Tensor index = tested.UploadIndices({7});
  std::vector<Tensor> failed;
  try {
    failed.push_back(Op("take")({x, index}));
    failed.push_back(binary_op({x, failed.back()}));
  } catch (const Error& error) {
    if (error.code() == TP_INTERNAL) throw;
  }
  tested.ExpectWorks(kDeferredErrors);
  for (const Tensor& tensor : failed) {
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
  ExpectSame(kDeferredErrors, Download(tested.SubmitChain(Reference(), 1)),
             Download(earlier));
  tested.ExpectWorks(kDeferredErrors);
}

// The runtime serializes the hooks of a device that is not thread-safe, but
// they must still work on any thread.
void Threads(TestedDevice& tested) {
  tested.RequireConcurrentUse();
  constexpr int kCallers = 4;
  constexpr int kLeastRounds = 4;
  constexpr std::chrono::milliseconds kDuration(300);
  BeginStep(fmt::format("copies and ops from {} threads at once", kCallers));
  const Op binary_op = tested.BinaryOp();
  const auto chain = [&](Tensor x, const Tensor& y) {
    for (int link = 0; link < 4; ++link) x = binary_op({x, y});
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
    const Array common = tested.SmallIntegers({length});
    const Tensor shared = Upload(common, tested.device());
    for (int thread = 0; thread < kCallers; ++thread) {
      const Array own = tested.SmallIntegers({length}, 1 + thread);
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
        result = chain(Upload(task.own, tested.device()), task.shared);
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

void Fork(TestedDevice& tested) {
  if (!tested.Declares(TP_DEVICE_FORK_SAFE)) {
    throw Unsupported("the device is not fork-safe");
  }
  BeginStep("an old tensor and new work, in the child of a fork");
  const Array expected = Download(tested.SubmitChain(Reference(), 0, kLong));
  const Tensor old = tested.SubmitChain(tested.device(), 0, kLong);
  tested.Drain();
  const int status = InChild([&] {
    try {
      ExpectSame(kFork, expected, Download(old));
      ExpectSame(kFork, expected,
                 Download(tested.SubmitChain(tested.device(), 0, kLong)));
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
  tested.ExpectWorks(kFork);
}

constexpr Case kCases[] = {
    {"time.chain", kOrder, Chain},
    {"time.wait", kOrder, Wait},
    {"time.write_after_read", kOrder, WriteAfterRead},
    {"time.released_inputs", kKeepsAlive, ReleasedInputs},
    {"time.deferred_error", kDeferredErrors, DeferredError},
    {"time.threads", kThreads, Threads},
    {"time.fork", kFork, Fork},
};

}  // namespace

std::span<const Case> OrderingCases() { return kCases; }

}  // namespace tp::conformance
