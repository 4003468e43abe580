// Who frees what, when all goes well and when it does not. Every case is also
// checked for payloads that outlive it.

#include <fmt/format.h>

#include "tests/conformance/case.h"
#include "tests/conformance/ledger.h"
#include "tests/conformance/logbook.h"
#include "tests/conformance/subject.h"

namespace tp::conformance {
namespace {

constexpr int64_t kLength = 65536;

void Payloads(Subject& subject) {
  Step("tensors that are made, combined and released, over and over");
  subject.ExpectSteadyMemory(kFreesOnce, [&] {
    Download(subject.Work(subject.device(), 0, kLength));
  });
}

void MemoryFigures(Subject& subject) {
  const int64_t before = subject.MemoryInUse();
  if (before < 0) throw Unsupported("the device does not report its memory");
  const Array array = Noise(subject.dtype(), {kLength});
  const auto size = static_cast<int64_t>(array.bytes.size());
  Step(TypeText(array));
  Tensor tensor = Upload(array, subject.device());
  if (const int64_t held = subject.MemoryInUse() - before; held < size) {
    throw Violation(kMemoryFigures,
                    fmt::format("in_use up by {} bytes or more", size),
                    fmt::format("up by {}", held));
  }
  tensor = {};
  if (!Eventually([&] { return subject.MemoryInUse() <= before; })) {
    throw Violation(kMemoryFigures,
                    fmt::format("in_use back at {} after release", before),
                    std::to_string(subject.MemoryInUse()));
  }
}

// `make` may fail at once or when its result is waited for.
void ExpectRefusal(const Subject& subject,
                   const std::function<Tensor()>& make) {
  try {
    const Tensor tensor = make();
    Check(api->wait(nullptr, subject.device().get(), tensor.get()));
  } catch (const Error& error) {
    if (*error.what() != '\0' && error.code() != TP_INTERNAL) return;
    throw Violation(kFailsCleanly, "an error such as TP_RESOURCE_EXHAUSTED",
                    fmt::format("code {}: \"{}\"",
                                static_cast<int>(error.code()), error.what()));
  }
  throw Violation(kFailsCleanly, "an error", "success");
}

// No machine has this much, so allocation fails before a byte is read.
void OutOfMemory(Subject& subject) {
  const Shape huge = {int64_t{1} << 56};
  const Array some = subject.Numbers({kLength});
  Step("a copy of 2^56 elements to the device");
  subject.ExpectSteadyMemory(kFailureLeaksNothing, [&] {
    ExpectRefusal(subject, [&] {
      Tensor tensor;
      Check(api->from_host(nullptr, subject.device().get(), some.dtype,
                           {huge.data(), 1}, some.bytes.data(), tensor.out()));
      return tensor;
    });
  });
  subject.Drain();
  subject.ExpectWorks(kFailsCleanly);
}

void FailedKernel(Subject& subject) {
  if (!subject.Holds(kDtypeOf<int64_t>)) {
    throw Unsupported("the device holds no indices");
  }
  Step("take with an index out of range, over and over");
  std::vector<int64_t> indices(kLength);
  indices.back() = 7;
  const auto fail = [&] {
    ExpectRefusal(subject, [&] {
      return Op("take")(
          {Upload(subject.Numbers({7}), subject.device()),
           Tensor::FromVector(indices, {kLength}, subject.device())});
    });
  };
  subject.ExpectNoLeak(kFailureLeaksNothing, fail);
  subject.ExpectSteadyMemory(kFailureLeaksNothing, fail);
}

// Fails the first call that the device makes to a component, then the second,
// and so on until the work gets through.
void FailedComponent(Subject& subject) {
  if (subject.device()->num_components == 0) {
    throw Unsupported("the device has no components");
  }
  const Op combine = subject.Combine();
  const Array array = subject.Numbers({7});
  const Tensor source = Upload(array, Reference());
  bool failed = true;
  for (int64_t call = 0; failed; ++call) {
    subject.ExpectNoLeak(kFailureLeaksNothing, [&] {
      Step(fmt::format("two copies and {}, with call {} to a component failing",
                       combine.get()->name, call + 1));
      ledger.calls_until_failure = call;
      try {
        const Array found = Download(combine(
            {Upload(array, subject.device()), source.To(subject.device())}));
        ExpectSame(kFailsCleanly, Download(combine({source, source})), found);
      } catch (const Error&) {
        if (ledger.calls_until_failure >= 0) throw;
      }
      subject.Drain();
      failed = ledger.calls_until_failure.exchange(-1) < 0;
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
