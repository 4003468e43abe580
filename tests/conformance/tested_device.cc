#include "tests/conformance/tested_device.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <malloc.h>

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

#include "support/device_facts.h"
#include "tests/conformance/case.h"
#include "tests/conformance/hook_spy.h"
#include "tests/conformance/progress.h"

// Defined where a sanitizer has replaced malloc.
extern "C" [[gnu::weak]] size_t __sanitizer_get_current_allocated_bytes();

namespace tp::conformance {
namespace {

int64_t HeapInUse() {
  if (__sanitizer_get_current_allocated_bytes != nullptr) {
    return static_cast<int64_t>(__sanitizer_get_current_allocated_bytes());
  }
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
}

// A device of `kind`, over as many CPUs as it needs components.
Device OpenKind(const std::string& kind) {
  try {
    return Device(kind);
  } catch (const Error&) {
    struct Query {
      const std::string& kind;
      size_t components = 0;
    } query{kind};
    Check(api->plugin_list(
        [](void* state, const TpPluginInfo* info) {
          auto& query = *static_cast<Query*>(state);
          if (info->error == nullptr && info->kind == query.kind) {
            query.components = info->min_components;
          }
        },
        &query));
    if (query.components == 0) throw;
    const std::vector<std::string> cpus(query.components, "cpu");
    return Device(fmt::format("{}({})", kind, fmt::join(cpus, ", ")));
  }
}

// Also true of a device over one that does, such as sharded(mpi(cpu)).
bool SpansProcesses(const TpDevice* device) {
  return device->total_components != device->num_components ||
         std::any_of(device->components,
                     device->components + device->num_components,
                     SpansProcesses);
}

std::string Load(const std::string& file) {
  BeginStep(file);
  const HookScope running("tp_plugin_entry");
  try {
    return LoadPlugin(file);
  } catch (const Error& error) {
    throw Violation(kLoads, "a plugin", error.what());
  }
}

}  // namespace

bool CheckUnlessDeclined(TpError* error) {
  if (error != nullptr && error->code == TP_DECLINED) {
    api->error_free(error);
    return false;
  }
  Check(error);
  return true;
}

bool Eventually(const std::function<bool()>& done,
                std::chrono::milliseconds timeout) {
  constexpr std::chrono::milliseconds kPause(5);
  for (int64_t i = 0; i < timeout / kPause; ++i) {
    if (done()) return true;
    std::this_thread::sleep_for(kPause);
  }
  return false;
}

void TestedDevice::Open() {
  if (device_.get() != nullptr) return;
  if (forbidden_) {
    throw Unsupported("the device spans processes, so it opens in only one");
  }
  const std::string kind = target_.file.empty() ? "" : Load(target_.file);
  BeginStep(target_.spec.empty() ? kind : target_.spec);
  try {
    const HookScope running("open");
    device_ = target_.spec.empty() ? OpenKind(kind) : Device(target_.spec);
  } catch (const Error& error) {
    throw Violation(kOpens, "an open device", error.what());
  }
  if (device_->path != nullptr) plugin_file_ = device_->path;
  spans_processes_ = SpansProcesses(device_.get());
  spy.tested = device_.get();
  HookSpy::Watch(device_.get());
  BeginStep("");
}

bool TestedDevice::Holds(DLDataType dtype) const {
  return support::Holds(*device_.get(), dtype);
}

DLDataType TestedDevice::dtype() const {
  for (const DLDataType dtype : NumericDtypes()) {
    if (Holds(dtype) && dtype.code != kDLBool) return dtype;
  }
  throw Unsupported("the device holds no dtype of numbers");
}

DLDataType TestedDevice::IndexDtype() const {
  return Holds(kDtypeOf<int64_t>) ? kDtypeOf<int64_t> : kDtypeOf<int32_t>;
}

Tensor TestedDevice::UploadIndices(const Shape& indices) const {
  if (!Holds(IndexDtype())) throw Unsupported("the device holds no indices");
  const Tensor wide =
      Tensor::FromVector(indices, {std::ssize(indices)}, Reference());
  return Upload(Download(support::Cast(wide, IndexDtype())), device_);
}

// On a device that shards, even a copy makes collectives. Threads would make
// them in a different order in each process.
void TestedDevice::RequireConcurrentUse() const {
  if (spans_processes_ && hooks().shard != nullptr) {
    throw Unsupported("the device shards over several processes");
  }
}

const std::vector<Device>& TestedDevice::Ordinals() const {
  constexpr size_t kMostOrdinals = 64;
  if (!ordinals_.empty()) return ordinals_;
  ordinals_ = {device_};
  const std::string& spec = target_.spec;
  if (spans_processes_ || spec.find(':', spec.rfind(')') + 1) != spec.npos) {
    return ordinals_;
  }
  const std::string_view name = device_->name;
  const std::string_view stem = name.substr(0, name.rfind(':'));
  // The verdict names the ordinals, in case one that exists does not open.
  try {
    while (ordinals_.size() < kMostOrdinals) {
      const HookScope running("open");
      ordinals_.emplace_back(fmt::format("{}:{}", stem, ordinals_.size()));
    }
  } catch (const Error&) {
    return ordinals_;
  }
  return ordinals_;
}

Array TestedDevice::SmallIntegers(Shape shape, uint64_t seed) const {
  Array numbers = Noise(kDtypeOf<uint8_t>, std::move(shape), seed);
  for (uint8_t& number : numbers.bytes) number = 1 + number % 7;
  return Cast(numbers, dtype());
}

Op TestedDevice::BinaryOp() const {
  const Tensor x = Upload(SmallIntegers({2}), device_);
  for (const char* name : {"add", "subtract", "multiply", "maximum"}) {
    try {
      const Op op(name);
      op({x, x}, {}, {}, &kNoFallback);
      return op;
    } catch (const Error& error) {
      if (error.code() != TP_FAILED_PRECONDITION) throw;
    }
  }
  return Op("add");
}

Tensor TestedDevice::SubmitChain(const Device& device, uint64_t seed,
                                 int64_t length) const {
  constexpr uint64_t kLinks = 4;
  const Op binary_op = BinaryOp();
  Tensor x = Upload(SmallIntegers({length}, seed), device);
  for (uint64_t i = 1; i <= kLinks; ++i) {
    x = binary_op({x, Upload(SmallIntegers({length}, seed + i), device)});
  }
  return x;
}

void TestedDevice::ExpectWorks(const Rule& rule, uint64_t seed) const {
  try {
    ExpectSame(rule, Download(SubmitChain(Reference(), seed)),
               Download(SubmitChain(device_, seed)));
  } catch (const Error& error) {
    throw Violation(rule, "a usable device", error.what());
  }
}

void TestedDevice::Drain() const {
  const HookScope running("wait");
  api->error_free(api->wait(nullptr, device_.get(), nullptr));
}

void TestedDevice::ExpectNoLeak(const Rule& rule,
                                const std::function<void()>& body) const {
  int64_t before = 0;
  // The first wait is short, since a device with a cache always waits for the
  // whole of it.
  for (const int milliseconds : {250, 2000}) {
    before = spy.live_payloads;
    body();
    Drain();
    if (Eventually([&] { return spy.live_payloads <= before; },
                   std::chrono::milliseconds(milliseconds))) {
      return;
    }
  }
  BeginStep("");
  throw Violation(rule, "every payload deallocated once its tensors are gone",
                  fmt::format("{} still alive on the device or its components",
                              spy.live_payloads - before));
}

int64_t TestedDevice::MemoryInUse() const {
  Drain();
  TpMemory memory = {.struct_size = sizeof memory};
  const HookScope running("memory");
  Check(api->device_memory(device_.get(), &memory));
  return memory.in_use;
}

// Pools and caches grow at first, whereas a leak grows in every batch.
void TestedDevice::ExpectSteadyMemory(const Rule& rule,
                                      const std::function<void()>& round,
                                      int rounds) const {
  constexpr int kBatches = 4;
  constexpr int64_t kLeastLeak = 32768;
  int64_t growth = 0;
  for (int batch = 0; batch < kBatches; ++batch) {
    const int64_t heap = HeapInUse();
    const int64_t device = MemoryInUse();
    for (int i = 0; i < rounds; ++i) round();
    const auto steady = [&] {
      growth = MemoryInUse() - device;
      growth = std::max(growth, HeapInUse() - heap) / rounds;
      return growth < kLeastLeak;
    };
    // On a busy machine, a thread that frees memory may lag behind the work.
    if (batch + 1 < kBatches ? steady() : Eventually(steady)) return;
  }
  throw Violation(rule, "no growth in memory",
                  fmt::format("a leak of {} bytes each time", growth));
}

}  // namespace tp::conformance
