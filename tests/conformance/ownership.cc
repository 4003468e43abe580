// Who frees what, when all goes well and when it does not. Every case is also
// checked for payloads that outlive it.

#include <fmt/format.h>

#include "tests/conformance/case.h"
#include "tests/conformance/hook_spy.h"
#include "tests/conformance/progress.h"
#include "tests/conformance/tested_device.h"

namespace tp::conformance {
namespace {

constexpr int64_t kLength = 65536;

void Payloads(TestedDevice& tested) {
  BeginStep("tensors that are made, combined and released, over and over");
  tested.ExpectSteadyMemory(kFreesOnce, [&] {
    Download(tested.SubmitChain(tested.device(), 0, kLength));
  });
}

void MemoryFigures(TestedDevice& tested) {
  const int64_t before = tested.MemoryInUse();
  if (before < 0) throw Unsupported("the device does not report its memory");
  const Array array = Noise(tested.dtype(), {kLength});
  const auto size = static_cast<int64_t>(array.bytes.size());
  BeginStep(TypeText(array));
  Tensor tensor = Upload(array, tested.device());
  if (const int64_t held = tested.MemoryInUse() - before; held < size) {
    throw Violation(kMemoryFigures,
                    fmt::format("in_use up by {} bytes or more", size),
                    fmt::format("up by {}", held));
  }
  tensor = {};
  if (!Eventually([&] { return tested.MemoryInUse() <= before; })) {
    throw Violation(kMemoryFigures,
                    fmt::format("in_use back at {} after release", before),
                    std::to_string(tested.MemoryInUse()));
  }
}

// `make` may fail at once or when its result is waited for.
void ExpectRefusal(const TestedDevice& tested,
                   const std::function<Tensor()>& make) {
  try {
    const Tensor tensor = make();
    Check(api->wait(nullptr, tested.device().get(), tensor.get()));
  } catch (const Error& error) {
    if (*error.what() != '\0' && error.code() != TP_INTERNAL) return;
    throw Violation(kFailsCleanly, "an error such as TP_RESOURCE_EXHAUSTED",
                    fmt::format("code {}: \"{}\"",
                                static_cast<int>(error.code()), error.what()));
  }
  throw Violation(kFailsCleanly, "an error", "success");
}

// No machine has this much, so allocation fails before a byte is read.
void OutOfMemory(TestedDevice& tested) {
  const Shape huge = {int64_t{1} << 56};
  const Array some = tested.SmallIntegers({kLength});
  BeginStep("a copy of 2^56 elements to the device");
  tested.ExpectSteadyMemory(kFailureLeaksNothing, [&] {
    ExpectRefusal(tested, [&] {
      Tensor tensor;
      Check(api->from_host(nullptr, tested.device().get(), some.dtype,
                           {huge.data(), 1}, some.bytes.data(), tensor.out()));
      return tensor;
    });
  });
  tested.Drain();
  tested.ExpectWorks(kFailsCleanly);
}

void FailedKernel(TestedDevice& tested) {
  BeginStep("take with an index out of range, over and over");
  std::vector<int64_t> indices(kLength);
  indices.back() = 7;
  const auto fail = [&] {
    ExpectRefusal(tested, [&] {
      return Op("take")({Upload(tested.SmallIntegers({7}), tested.device()),
                         tested.UploadIndices(indices)});
    });
  };
  tested.ExpectNoLeak(kFailureLeaksNothing, fail);
  tested.ExpectSteadyMemory(kFailureLeaksNothing, fail);
}

// Fails the first call that the device makes to a component, then the second,
// and so on until the work gets through.
void FailedComponent(TestedDevice& tested) {
  if (tested.device()->num_components == 0) {
    throw Unsupported("the device has no components");
  }
  const Op binary_op = tested.BinaryOp();
  const Array array = tested.SmallIntegers({7});
  const Tensor source = Upload(array, Reference());
  bool failed = true;
  for (int64_t call = 0; failed; ++call) {
    tested.ExpectNoLeak(kFailureLeaksNothing, [&] {
      BeginStep(
          fmt::format("two copies and {}, with call {} to a component failing",
                      binary_op.get()->name, call + 1));
      spy.calls_until_failure = call;
      try {
        const Array found = Download(binary_op(
            {Upload(array, tested.device()), source.To(tested.device())}));
        ExpectSame(kFailsCleanly, Download(binary_op({source, source})), found);
      } catch (const Error&) {
        if (spy.calls_until_failure >= 0) throw;
      }
      tested.Drain();
      failed = spy.calls_until_failure.exchange(-1) < 0;
    });
  }
}

constexpr Case kCases[] = {
    {"ownership.payloads", kFreesOnce, Payloads},
    {"ownership.memory_figures", kMemoryFigures, MemoryFigures},
    {"ownership.out_of_memory", kFailsCleanly, OutOfMemory},
    {"ownership.failed_kernel", kFailsCleanly, FailedKernel},
    {"ownership.failed_component", kFailsCleanly, FailedComponent},
};

}  // namespace

std::span<const Case> OwnershipCases() { return kCases; }

}  // namespace tp::conformance
