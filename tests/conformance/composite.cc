// Devices over other devices.

#include <fmt/format.h>

#include <algorithm>

#include "tests/conformance/case.h"
#include "tests/conformance/hook_spy.h"
#include "tests/conformance/progress.h"
#include "tests/conformance/tested_device.h"

namespace tp::conformance {
namespace {

// A different array for each component. `ragged` makes their lengths differ.
std::vector<Array> Parts(const TestedDevice& tested, int64_t length,
                         bool ragged) {
  RequireHook(tested.hooks().pack, "pack");
  std::vector<Array> parts;
  std::string text = "parts";
  for (size_t i = 0; i < tested.device()->num_components; ++i) {
    parts.push_back(tested.SmallIntegers({length}, i));
    text += "\n            " + ArrayText(parts.back());
    if (ragged) ++length;
  }
  BeginStep(text);
  return parts;
}

Tensor Packed(const TestedDevice& tested, const std::vector<Array>& parts) {
  std::vector<Tensor> tensors(parts.size());
  std::ranges::transform(parts, tensors.begin(), [](const Array& part) {
    return Upload(part, Reference());
  });
  return Pack(tensors, tested.device());
}

// Follows a part that is itself composite down to its first plain component.
Array FirstLeaf(Tensor part) {
  while (part->device->hooks->unpack != nullptr) part = Unpack(part).front();
  return Download(part);
}

void ExpectParts(const Rule& rule, const std::vector<Array>& expected,
                 const Tensor& tensor) {
  const std::vector<Tensor> found = Unpack(tensor);
  for (size_t i = 0; i < found.size(); ++i) {
    ExpectSame(rule, expected[i], FirstLeaf(found[i]));
  }
}

void PackUnpack(TestedDevice& tested) {
  for (const int64_t length : {0, 7}) {
    for (const bool ragged : {false, true}) {
      const std::vector<Array> parts = Parts(tested, length, ragged);
      const Tensor tensor = Packed(tested, parts);
      // Twice, since each unpack must give references of its own.
      ExpectParts(kPackUnpack, parts, tensor);
      ExpectParts(kPackUnpack, parts, tensor);
    }
  }
}

void Replicate(TestedDevice& tested) {
  std::vector<Array> parts = Parts(tested, 7, false);
  std::ranges::fill(parts, Array(parts.front()));
  BeginStep("a copy to the device of " + ArrayText(parts.front()));
  ExpectParts(kPackUnpack, parts, Upload(parts.front(), tested.device()));
}

void PerComponent(TestedDevice& tested) {
  for (const bool ragged : {false, true}) {
    std::vector<Array> parts = Parts(tested, 7, ragged);
    const Op binary_op = tested.BinaryOp();
    const Tensor x = Packed(tested, parts);
    for (Array& part : parts) {
      const Tensor alone = Upload(part, Reference());
      part = Download(binary_op({alone, alone}));
    }
    ExpectParts(kPerComponent, parts, binary_op({x, x}));
  }
}

// It reduces with max, whose result is the same when a nested component holds
// several copies of its part.
void AllReduce(TestedDevice& tested) {
  std::vector<Array> parts = Parts(tested, 1000, false);
  Tensor found;
  try {
    found = Op("all_reduce")({Packed(tested, parts)}, {"max"});
  } catch (const Error& error) {
    if (error.code() != TP_UNIMPLEMENTED) throw;
    throw Unsupported("the device has no all_reduce");
  }
  Tensor greatest = Upload(parts.front(), Reference());
  for (const Array& part : parts) {
    greatest = Op("maximum")({greatest, Upload(part, Reference())});
  }
  std::ranges::fill(parts, Download(greatest));
  ExpectParts(kCollectives, parts, found);
}

void PassesContext(TestedDevice& tested) {
  if (tested.device()->num_components == 0) {
    throw Unsupported("the device has no components");
  }
  const Op binary_op = tested.BinaryOp();
  BeginStep(fmt::format("{} with fallback forbidden", binary_op.get()->name));
  const Tensor x = Upload(tested.SmallIntegers({7}), tested.device());
  tested.Drain();
  spy.unrestricted_calls = 0;
  try {
    binary_op({x, x}, {}, {}, &kNoFallback);
  } catch (const Error& error) {
    if (error.code() != TP_FAILED_PRECONDITION) throw;
  }
  tested.Drain();
  if (spy.unrestricted_calls > 0) {
    throw Violation(kPassesContext, "fallback forbidden on the components too",
                    "a call that allows it");
  }
}

constexpr Case kCases[] = {
    {"composite.pack", kPackUnpack, PackUnpack},
    {"composite.replicate", kPackUnpack, Replicate},
    {"composite.per_component", kPerComponent, PerComponent},
    {"composite.all_reduce", kCollectives, AllReduce},
    {"composite.context", kPassesContext, PassesContext},
};

}  // namespace

std::span<const Case> CompositeCases() { return kCases; }

}  // namespace tp::conformance
