#include "tests/conformance/huge.h"

#include <unistd.h>

#include <string_view>
#include <utility>

#include "tests/conformance/call_syntax.h"
#include "tests/conformance/case.h"
#include "tests/conformance/families.h"
#include "tests/conformance/progress.h"
#include "tests/conformance/variations.h"

namespace tp::conformance {
namespace {

constexpr int64_t kHugeBytes = (int64_t{1} << 32) + (int64_t{1} << 24);

// The host holds a tensor twice, and a device in host memory holds up to two.
bool HostHasMemory() {
  return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) >= 4 * kHugeBytes;
}

void HugeCopy(TestedDevice& tested) {
  if (!HostHasMemory()) {
    throw Unsupported("the host has less than 17 GiB of memory");
  }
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

constexpr Case kCases[] = {{"huge.copy", kRoundTrip, HugeCopy}};

// Ops, and a call for ParseCalls.
using Row = std::pair<std::string_view, std::string_view>;

// Calls whose results do not change if zeros are put before input 0.
constexpr Row kAfterZeros[] = {
    {"sum max min any count_nonzero", "[67]"},
    {"take take_along_axis", "[67] [67] axis=0"},
    {"slice", "[67] start=[-60] stop=[-1] step=[1]"},
    {"select", "[9, 64] axis=0 index=-2"},
};

// Calls whose results repeat if input 0 is repeated along its first axis.
constexpr Row kCopied[] = {
    {"copy negative", "[2*65521]"},
    {"add multiply", "[2*61, 1021] [1021]"},
    {"sum max", "[2*61, 1021] axis=[1]"},
    {"nn.softmax nn.layer_norm", "[2*61, 1021]"},
    {"matmul", "[2*61, 1021] [1021, 2]"},
    {"take", "[2*61, 1021] [3] axis=1"},
    {"permute_dims", "[2*7, 61, 67] axes=[0, 2, 1]"},
};

}  // namespace

std::span<const Case> HugeCases() { return kCases; }

std::vector<TestCall> HugeCalls(const TestedDevice& tested, const TpOp& op,
                                DLDataType dtype) {
  // One dtype of each width. Past 2^31 elements, an index needs 64 bits.
  const int64_t elements = kHugeBytes / (dtype.bits / 8);
  const bool huge = tested.target().thorough && HostHasMemory() &&
                    (dtype == kDtypeOf<float> ||
                     ((dtype == kBfloat16 || dtype == kDtypeOf<int8_t>) &&
                      tested.Holds(kDtypeOf<int64_t>)));
  std::vector<TestCall> calls;
  const auto add = [&](std::string_view text) -> TestCall& {
    TestCall& call = calls.emplace_back(ParseCalls(op, dtype, text)[0]);
    call.fill = PlainFill(call);
    return call;
  };
  for (const auto& [ops, text] : kAfterZeros) {
    if (!IsAmong(op, ops)) continue;
    for (const int64_t zeros : {int64_t{1} << 24, elements}) {
      if (zeros == elements && !huge) break;
      TestCall& call = add(text);
      const Shape shape = call.shapes[0].value_or(Shape(1));
      call.leading_zeros = zeros * shape[0] / CountOf(shape);
    }
  }
  for (const auto& [ops, text] : kCopied) {
    if (!huge || !IsAmong(op, ops)) continue;
    TestCall& call = add(text);
    call.copies = elements / call.Size() + 1;
  }
  return calls;
}

}  // namespace tp::conformance
