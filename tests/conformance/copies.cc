// Moving whole tensors, in any shape and layout: to and from the host, between
// devices, into a view, and into a summary.

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "tests/conformance/case.h"
#include "tests/conformance/guarded_buffer.h"
#include "tests/conformance/layout.h"
#include "tests/conformance/progress.h"
#include "tests/conformance/tested_device.h"
#include "tests/conformance/text.h"

namespace tp::conformance {
namespace {

// Smallest first, so that the first failure is the simplest.
std::vector<Shape> SmallShapes() {
  return {{0}, {3, 0, 2}, {},   {1}, Shape(TP_MAX_RANK, 1),
          {3}, {2, 3, 5}, {257}};
}

std::vector<Shape> EdgeShapes() {
  std::vector<Shape> shapes = SmallShapes();
  shapes.insert(shapes.end(), {{4097}, {65535}, {65536}, {65537}});
  return shapes;
}

// Calls `visit` with noise of each shape in each dtype that the device holds.
void ForEachArray(const TestedDevice& tested, const std::vector<Shape>& shapes,
                  const std::function<void(const Array&)>& visit) {
  for (const Shape& shape : shapes) {
    DLDataType dtype{};
    for (size_t i = 0; api->dtype_at(i, &dtype); ++i) {
      if (!tested.Holds(dtype)) continue;
      const Array array = Noise(dtype, shape, i);
      BeginStep(ArrayText(array));
      visit(array);
    }
  }
}

Tensor UploadFrom(const void* host, const Array& like,
                  const TestedDevice& tested) {
  Tensor tensor;
  Check(api->from_host(nullptr, tested.device().get(), like.dtype,
                       {like.shape.data(), like.shape.size()}, host,
                       tensor.out()));
  return tensor;
}

void RoundTrip(TestedDevice& tested) {
  ForEachArray(tested, EdgeShapes(), [&](const Array& array) {
    const GuardedBuffer host(array.bytes.data(), array.bytes.size());
    const Tensor tensor = UploadFrom(host.data(), array, tested);
    // A second tensor must not disturb the first, nor must reading it.
    const Tensor other =
        Upload(Array(array.dtype, array.shape), tested.device());
    ExpectSame(kRoundTrip, array, Download(tensor));
    ExpectSame(kRoundTrip, array, Download(tensor));
  });
}

// Longer than the staging buffers in which devices tend to copy.
// A small device may refuse, so the length halves until it fits.
void Large(TestedDevice& tested) {
  constexpr int64_t kLeast = int64_t{1} << 16;
  for (int64_t length = int64_t{1} << 22;; length /= 2) {
    const Array array = Noise(tested.dtype(), {length + 3});
    BeginStep(ArrayText(array));
    try {
      ExpectSame(kRoundTrip, array, Download(Upload(array, tested.device())));
      return;
    } catch (const Error& error) {
      if (error.code() != TP_RESOURCE_EXHAUSTED || length == kLeast) throw;
    }
  }
}

void HostBorrowed(TestedDevice& tested) {
  ForEachArray(tested, {{3}, {65537}}, [&](const Array& array) {
    Array host = array;
    const Tensor tensor = Upload(host, tested.device());
    std::ranges::fill(host.bytes, 0);
    ExpectSame(kHostBorrowed, array, Download(tensor));
  });
}

// The margin is odd, so the host bytes are also as misaligned as can be.
void HostBounds(TestedDevice& tested) {
  constexpr size_t kMargin = 129;
  constexpr uint8_t kUntouched = 0xa5;
  ForEachArray(tested, SmallShapes(), [&](const Array& array) {
    const size_t size = array.bytes.size();
    std::vector<uint8_t> expected(size + 2 * kMargin, kUntouched);
    std::vector<uint8_t> found = expected;
    std::ranges::copy(array.bytes, &expected[kMargin]);
    const Tensor tensor = UploadFrom(&expected[kMargin], array, tested);
    Check(api->to_host(nullptr, tensor.get(), &found[kMargin], size));
    Array inner = array;
    std::copy_n(&found[kMargin], size, inner.bytes.begin());
    ExpectSame(kRoundTrip, array, inner);
    if (found == expected) return;
    const auto byte = std::ranges::mismatch(found, expected).in1;
    throw Violation(
        kHostBounds, fmt::format("{} bytes written", size),
        fmt::format("a write at byte {}", byte - (found.begin() + kMargin)));
  });
}

void AnyShape(TestedDevice& tested) {
  if (!tested.Declares(TP_DEVICE_FLAT)) {
    throw Unsupported("its payloads are not flat");
  }
  for (const Shape& from : {Shape{30}, Shape{2, 15}, Shape{1, 5, 2, 3}}) {
    const Array array = tested.SmallIntegers(from);
    BeginStep("x + x[0] and x.T, for x of shape (5, 6) made from " +
              ArrayText(array));
    const auto results = [&](const Device& device) {
      const Shape shape = {5, 6};
      const Tensor x = Op("reshape")({Upload(array, device)}, {Ints(shape)});
      return std::array{Download(x),
                        Download(Op("add")({x, Op("select")({x}, {0, 0})})),
                        Download(Op("matrix_transpose")({x}))};
    };
    const auto expected = results(Reference());
    const auto found = results(tested.device());
    for (size_t i = 0; i < found.size(); ++i) {
      ExpectSame(kFlat, expected[i], found[i]);
    }
  }
}

void Views(TestedDevice& tested) {
  if (!tested.Declares(TP_DEVICE_STRIDED)) {
    throw Unsupported("the device is not strided");
  }
  ForEachArray(tested, {{}, {7}, {2, 3, 5}, {67, 131}}, [&](const Array& any) {
    for (const Layout layout : kLayouts) {
      const Array array = Fitted(any, layout);
      BeginStep(fmt::format("{}, {}", ArrayText(array), LayoutName(layout)));
      ExpectSame(kStrides, array,
                 Download(UploadAs(array, layout, tested.device())));
    }
  });
}

void AssignInPlace(TestedDevice& tested) {
  if (!tested.Declares(TP_DEVICE_STRIDED)) {
    throw Unsupported("the device is not strided");
  }
  for (const int64_t length : {7, 65537}) {
    const Array array = tested.SmallIntegers({length});
    BeginStep("x[1:] = x[:-1], read through a view, for x = " +
              ArrayText(array));
    const auto shifted = [&](const Device& device) {
      const Tensor x = Upload(array, device);
      const Tensor view = Op("flip")({x});
      const Tensor head = Op("slice")({x}, {0, length - 1, 1});
      Op("assign")({x, head}, {1, length, 1});
      return Download(view);
    };
    ExpectSame(kAssignInPlace, shifted(Reference()), shifted(tested.device()));
  }
}

void Peer(TestedDevice& tested) {
  ForEachArray(tested, SmallShapes(), [&](const Array& any) {
    for (const Layout layout : kLayouts) {
      const Array array = Fitted(any, layout);
      BeginStep(fmt::format("{}, {} on the CPU", ArrayText(array),
                            LayoutName(layout)));
      if (array.shape.size() == TP_MAX_RANK && layout != Layout::kDense) break;
      const Tensor source = UploadAs(array, layout, Reference());
      const Tensor copy = source.To(tested.device(), TP_COPY_ALWAYS);
      tested.Drain();
      const Tensor zero = Upload(Array(array.dtype, {}), Reference());
      Op("assign")({source, zero});
      const Tensor again = copy.To(tested.device(), TP_COPY_ALWAYS);
      ExpectSame(kPeerCopy, array, Download(again.To(Reference())));
    }
  });
}

void Summarize(TestedDevice& tested) {
  RequireHook(tested.hooks().summarize, "summarize");
  std::vector<Shape> shapes = SmallShapes();
  shapes.push_back({65537});
  ForEachArray(tested, shapes, [&](const Array& array) {
    const Tensor tensor = Upload(array, tested.device());
    const auto print = [&] {
      const HookScope running("summarize");
      return tensor.ToString(TP_PRINT_SUMMARY);
    };
    const std::string text = print();
    const bool failed =
        text.starts_with("<unreadable") &&
        !tensor.ToString(TP_PRINT_VALUES).starts_with("<unreadable");
    if (text.empty() || failed || !IsUtf8(text)) {
      throw Violation(kSummary, "some text",
                      fmt::format("\"{}\"", text.substr(0, 200)));
    }
    ExpectSame(kSummary, array, Download(tensor));
  });
}

constexpr Case kCases[] = {
    {"copy.round_trip", kRoundTrip, RoundTrip},
    {"copy.large", kRoundTrip, Large},
    {"copy.host_borrowed", kHostBorrowed, HostBorrowed},
    {"copy.host_bounds", kHostBounds, HostBounds},
    {"copy.peer", kPeerCopy, Peer},
    {"copy.summarize", kSummary, Summarize},
    {"copy.any_shape", kFlat, AnyShape},
    {"strides.copy", kStrides, Views},
    {"strides.assign", kAssignInPlace, AssignInPlace},
};

}  // namespace

std::span<const Case> CopyCases() { return kCases; }

}  // namespace tp::conformance
