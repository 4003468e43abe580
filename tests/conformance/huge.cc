// Tensors above 4 GiB, whose bytes 32 bits cannot count. Only --thorough runs
// these.

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <string_view>

#include "tests/conformance/call_syntax.h"
#include "tests/conformance/case.h"
#include "tests/conformance/check_call.h"
#include "tests/conformance/progress.h"
#include "tests/conformance/variations.h"

namespace tp::conformance {
namespace {

constexpr int64_t kHugeBytes = (int64_t{1} << 32) + (int64_t{1} << 24);

// The host holds a tensor twice, and a device in host memory holds up to two.
void RequireHostMemory() {
  if (sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) < 4 * kHugeBytes) {
    throw Unsupported("the host has less than 17 GiB of memory");
  }
}

void HugeCopy(TestedDevice& tested) {
  RequireHostMemory();
  Array array = Noise(tested.dtype(), {kHugeBytes / (tested.dtype().bits / 8)});
  BeginStep(ArrayText(array));
  try {
    const Tensor tensor = Upload(array, tested.device());
    BeginStep(ArrayText(array));
    ExpectSame(kRoundTrip, array, Download(tensor));
  } catch (const Error& error) {
    if (error.code() != TP_RESOURCE_EXHAUSTED) throw;
    throw Unsupported("the device lacks the memory");
  }
}

// In the narrowest float that the device runs it on: with 16 bits, the tensor
// also has more than 2^31 elements.
void HugeOp(const TestedDevice& tested, const char* name,
            std::string_view text) {
  RequireHostMemory();
  for (const DLDataType dtype : {kBfloat16, kFloat16, kDtypeOf<float>}) {
    TestCall call = ParseCalls(*Op(name).get(), dtype, text)[0];
    call.fill = PlainFill(call);
    if (CheckCall(tested, call) != Ran::kYes) continue;
    call.copies = kHugeBytes / (dtype.bits / 8) / call.Size() + 1;
    if (CheckCall(tested, call) == Ran::kYes) return;
    throw Unsupported("the device lacks the memory");
  }
  throw Unsupported("it falls back");
}

constexpr Case kCases[] = {
    {"huge.copy", kRoundTrip, HugeCopy},
    {"huge.negative", kValues,
     [](TestedDevice& t) { HugeOp(t, "negative", "[1*65521]"); }},
    {"huge.add", kValues,
     [](TestedDevice& t) { HugeOp(t, "add", "[1*61, 1021] [1021]"); }},
    {"huge.sum", kValues,
     [](TestedDevice& t) { HugeOp(t, "sum", "[1*61, 1021] axis=[1]"); }},
    {"huge.softmax", kValues,
     [](TestedDevice& t) { HugeOp(t, "nn.softmax", "[1*61, 1021]"); }},
    {"huge.matmul", kValues,
     [](TestedDevice& t) { HugeOp(t, "matmul", "[1*61, 1021] [1021, 2]"); }},
    {"huge.take", kValues,
     [](TestedDevice& t) { HugeOp(t, "take", "[1*61, 1021] [3] axis=1"); }},
};

}  // namespace

std::span<const Case> HugeCases() { return kCases; }

}  // namespace tp::conformance
