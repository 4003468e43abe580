// Reading and writing a part of a tensor.

#include <fmt/format.h>

#include <algorithm>

#include "tests/conformance/case.h"
#include "tests/conformance/progress.h"
#include "tests/conformance/tested_device.h"

namespace tp::conformance {
namespace {

// Calls visit(array, offset, size) for ranges of an array of each dtype: at
// both ends, at odd places, past 16 bits of offset, and all of it.
template <typename Visit>
void ForEachRange(const TestedDevice& tested, Visit visit) {
  constexpr size_t kCount = size_t{3} * 23333;
  constexpr std::pair<size_t, size_t> kRanges[] = {
      {0, 1}, {1, 1}, {3, 6}, {kCount - 1, 1}, {65537, 259}, {0, kCount}};
  DLDataType dtype{};
  for (size_t i = 0; api->dtype_at(i, &dtype); ++i) {
    if (!tested.Holds(dtype)) continue;
    const Array array = Noise(dtype, {3, kCount / 3}, i);
    for (const auto& [first, count] : kRanges) {
      BeginStep(fmt::format("{} elements from {} on, of {}", count, first,
                            ArrayText(array)));
      visit(array, first * (dtype.bits / 8), count * (dtype.bits / 8));
    }
  }
}

void ReadRange(TestedDevice& tested) {
  const auto hook = tested.hooks().read_range;
  if (hook == nullptr || tested.Declares(TP_DEVICE_STRIDED)) {
    throw Unsupported("there is no read_range hook");
  }
  ForEachRange(tested, [&](const Array& array, size_t offset, size_t size) {
    const Tensor tensor = Upload(array, tested.device());
    // The range arrives in its place in a second array, which must stay as it
    // is elsewhere.
    Array found = Noise(array.dtype, array.shape, 99);
    Array expected = found;
    std::copy_n(&array.bytes[offset], size, &expected.bytes[offset]);
    const HookScope running("read_range");
    if (CheckUnlessDeclined(hook(tensor->device->state, &kDefaultContext,
                                 tensor.get(), offset, size,
                                 &found.bytes[offset]))) {
      ExpectSame(kReadRange, expected, found);
    }
  });
}

void WriteRange(TestedDevice& tested) {
  const auto hook = tested.hooks().write_range;
  if (hook == nullptr || tested.Declares(TP_DEVICE_STRIDED)) {
    throw Unsupported("there is no write_range hook");
  }
  ForEachRange(tested, [&](const Array& array, size_t offset, size_t size) {
    const Tensor tensor = Upload(array, tested.device());
    // On an asynchronous device this may still be queued.
    const Tensor earlier = Op("flip")({tensor});
    Array host = Noise(array.dtype, array.shape, 99);
    Array expected = array;
    const HookScope running("write_range");
    if (CheckUnlessDeclined(hook(tensor->device->state, &kDefaultContext,
                                 tensor.get(), offset, size,
                                 &host.bytes[offset]))) {
      std::copy_n(&host.bytes[offset], size, &expected.bytes[offset]);
    }
    std::ranges::fill(host.bytes, 0);
    ExpectSame(kWriteRange, expected, Download(tensor));
    ExpectSame(kWriteRange, Download(Op("flip")({Upload(array, Reference())})),
               Download(earlier));
  });
}

constexpr Case kCases[] = {
    {"copy.read_range", kReadRange, ReadRange},
    {"copy.write_range", kWriteRange, WriteRange},
};

}  // namespace

std::span<const Case> RangeCases() { return kCases; }

}  // namespace tp::conformance
