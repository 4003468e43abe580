// Usage: soak SECONDS
//
// Eight threads do mixed work on shared devices, functions and variables. They
// pause between rounds, and memory must then be as it was after the first.

#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cinttypes>
#include <cstdio>
#include <fstream>
#include <functional>
#include <future>
#include <list>
#include <random>
#include <string>
#include <vector>

#include "tests/hardening/fault_injection.h"
#include "tests/hardening/model.h"

namespace tp::hardening {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kThreads = 8;
constexpr int kRounds = 6;
// More shapes than a model keeps programs for.
constexpr int kMostRows = 8;

constexpr const char* kSharded = "sharded(parallel(cpu, cpu))";
// Open throughout.
constexpr std::array kLongLived = {"cpu", "copyonly", "parallel(cpu, cpu)",
                                   "parallel(copyonly, parallel(cpu, cpu))",
                                   kSharded};
// Opened and closed by several threads at once.
constexpr std::array kShortLived = {
    "cpu(threads=3)", "compiler", "parallel(cpu(threads=3), cpu, timeout=600)"};

struct Usage {
  int64_t blocks;
  int64_t bytes;
  int64_t tensor_bytes;  // On the CPU.
  int64_t resident;
};

// Idle threads come and go, and the allocators keep some of what is freed.
constexpr Usage kSlack = {.blocks = 64,
                          .bytes = 64 << 10,
                          .tensor_bytes = 0,
                          .resident = SANITIZED ? int64_t{1} << 40 : 48 << 20};

Usage Measure() {
  TpMemory cpu = {.struct_size = sizeof cpu};
  Check(api->device_memory(Device("cpu").get(), &cpu));
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return {LiveBlocks(), LiveBytes(), cpu.in_use, pages * getpagesize()};
}

bool IsFlat(const Usage& first, const Usage& now) {
  return now.blocks <= first.blocks + kSlack.blocks &&
         now.bytes <= first.bytes + kSlack.bytes &&
         now.tensor_bytes <= first.tensor_bytes + kSlack.tensor_bytes &&
         now.resident <= first.resident + kSlack.resident;
}

// What all threads use of one device, for as long as the soak lasts.
class SharedState {
 public:
  explicit SharedState(const char* spec)
      : device_(spec),
        one_(Tensor::FromVector<int64_t>({1}, {1}, device_)),
        total_(one_ * 0) {
    // Fills the device's cache of routes, and then the function's of programs.
    // The routes of a jitted call differ in size from those of an op.
    for (size_t i = 0; i < kRoutesKept; ++i) Empty();
    for (size_t i = 0; i < kRoutesKept / 4; ++i) NewShape();
  }

  void Count() {
    count_({one_});
    total_.AssignAdd(one_);
    expected_ += 2;
  }

  void NewShape() {
    const Tensor x = Empty();
    if (twice_({x})[0].shape()[0] != x.shape()[0]) throw WrongValues();
  }

  void Mistakes() const {
    const Tensor far = one_ * 9;
    const Jit take(
        [](const Tensors& args) { return Tensors{Op("take")(args)}; });
    Refused([&] { take({one_, far})[0].ToVector<int64_t>(); });
    Refused([&] { Op("reshape")({one_}, {7}); });
    Refused([&] { Op("arange")({}, {int64_t{1} << 58}, device_); });
    Refused([] { Device("parallel(cpu, cpu(threads=0))").get(); });
  }

  void CheckTotal() const {
    if (total_.Read().ToVector<int64_t>()[0] != expected_) throw WrongValues();
  }

 private:
  static constexpr size_t kProgramsKept = 8;
  static constexpr size_t kRoutesKept = 4096;

  // In a new shape. With no elements, it takes as much memory as each before
  // it.
  Tensor Empty() {
    const std::vector<int64_t> shape = {++shapes_, 0};
    return Op("zeros")({}, {shape}, device_);
  }

  static void Refused(const std::function<void()>& mistake) {
    try {
      mistake();
    } catch (const Error&) {
      return;
    }
    throw WrongValues();
  }

  const Device device_;
  const Tensor one_;
  Variable total_;
  std::atomic<int64_t> expected_ = 0;
  std::atomic<int64_t> shapes_ = 0;
  const Jit count_{[this](const Tensors& args) {
    total_.AssignAdd(args[0]);
    return Tensors();
  }};
  const Jit twice_{[](const Tensors& args) { return Tensors{args[0] * 2}; },
                   kProgramsKept};
};

// Returns the number of tasks done.
int64_t Work(std::list<SharedState>& states, Clock::time_point end, int seed) {
  std::mt19937 random(seed);
  const auto any = [&](auto& list) -> auto& {
    return *std::next(list.begin(), random() % list.size());
  };
  std::list<Model> models(kLongLived.begin(), kLongLived.end());
  Model split(kSharded);
  int64_t tasks = 0;
  for (; Clock::now() < end; ++tasks) {
    if (const auto task = random() % 16; task < 1) {
      std::invoke(any(kSplitWorkloads).run, split);
    } else if (task < 8) {
      Model& model = any(models);
      model.rows = 1 + random() % kMostRows;
      std::invoke(any(kWorkloads).run, model);
    } else if (task < 11) {
      any(states).Count();
    } else if (task < 14) {
      any(states).NewShape();
    } else if (task < 15) {
      any(states).Mistakes();
    } else {
      std::invoke(any(kWorkloads).run, Model(any(kShortLived)));
    }
  }
  return tasks;
}

// Fills the caches that only grow, however short the first round is.
void WarmUp(std::list<SharedState>& states) {
  for (const Workload& workload : kWorkloads) {
    for (const char* spec : kShortLived) std::invoke(workload.run, Model(spec));
    for (const char* spec : kLongLived) {
      Model model(spec);
      for (model.rows = 1; model.rows <= kMostRows; ++model.rows) {
        std::invoke(workload.run, model);
      }
    }
  }
  for (const Workload& workload : kSplitWorkloads) {
    std::invoke(workload.run, Model(kSharded));
  }
  for (SharedState& shared : states) {
    shared.Count();
    shared.Mistakes();
  }
}

bool Soak(std::chrono::milliseconds length) {
  AddFixtures();
  std::list<SharedState> states(kLongLived.begin(), kLongLived.end());
  WarmUp(states);
  Usage first{};
  bool flat = true;
  for (int round = 0; round < kRounds; ++round) {
    const Clock::time_point end = Clock::now() + length / kRounds;
    std::array<std::future<int64_t>, kThreads> threads;
    for (int i = 0; i < kThreads; ++i) {
      threads[i] = std::async(std::launch::async, Work, std::ref(states), end,
                              round * kThreads + i);
    }
    int64_t tasks = 0;
    for (std::future<int64_t>& thread : threads) tasks += thread.get();
    for (const SharedState& shared : states) shared.CheckTotal();

    const Usage now = Measure();
    if (round == 0) first = now;
    flat &= IsFlat(first, now);
    std::printf("round %d: %" PRId64 " tasks, then %" PRId64
                " blocks of %" PRId64 " bytes, %" PRId64
                " bytes of tensors, %" PRId64 " KiB resident\n",
                round, tasks, now.blocks, now.bytes, now.tensor_bytes,
                now.resident >> 10);
    std::fflush(stdout);
  }
  std::puts(flat ? "memory is flat" : "memory grew");
  return flat;
}

}  // namespace
}  // namespace tp::hardening

int main(int argc, char** argv) try {
  // The last, so that `meson test --test-args` can override the first.
  const std::chrono::seconds length(std::stoi(argv[argc - 1]));
  return tp::hardening::Soak(length) ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "soak: %s\n", error.what());
  return 1;
}
