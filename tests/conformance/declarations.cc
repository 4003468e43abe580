// What a device declares: its ordinals, the dtype of its indices, and whether
// its views share memory.

#include <fmt/format.h>

#include <string_view>
#include <utility>

#include "tensorplug/jit.hpp"
#include "tests/conformance/call_syntax.h"
#include "tests/conformance/case.h"
#include "tests/conformance/check_call.h"
#include "tests/conformance/progress.h"

namespace tp::conformance {
namespace {

// The op cases try each kernel on each ordinal.
void EveryOrdinal(TestedDevice& tested) {
  const std::vector<Device>& devices = tested.Ordinals();
  if (devices.size() == 1) throw Unsupported("no other ordinal is checked");
  for (size_t i = 0; i < devices.size(); ++i) {
    const Device& next = devices[(i + 1) % devices.size()];
    for (const int64_t length : {7, 65537}) {
      BeginStep(fmt::format("ops on {} and on {}, and a copy to the second",
                            devices[i]->name, next->name));
      const Tensor here = tested.SubmitChain(devices[i], 1, length);
      const Tensor there = tested.SubmitChain(next, 2, length);
      const Tensor moved = here.To(next);
      const Array expected =
          Download(tested.SubmitChain(Reference(), 1, length));
      ExpectSame(kOrdinals, expected, Download(here));
      ExpectSame(kOrdinals, expected, Download(moved));
      ExpectSame(kOrdinals,
                 Download(tested.SubmitChain(Reference(), 2, length)),
                 Download(there));
    }
  }
}

// A kernel that mistakes int32 indices for int64 reads two at once, or writes
// past its result.
void NarrowIndices(TestedDevice& tested) {
  if (!tested.Declares(TP_DEVICE_INT32_INDICES) ||
      tested.Holds(kDtypeOf<int64_t>)) {
    throw Unsupported("the device does not ask for int32 indices");
  }
  if (!tested.Holds(kDtypeOf<int32_t>)) {
    throw Violation(kNarrowIndices, "int32 among the device's dtypes",
                    "the flag alone");
  }
  bool any = false;
  for (const auto& [name, text] : {std::pair{"take", "[9] [6]"},
                                   {"scatter_add", "[9] [6] [6]"},
                                   {"argmax", "[6, 9] axis=1"},
                                   {"argsort", "[9]"}}) {
    TestCall call = ParseCalls(*Op(name).get(), tested.dtype(), text)[0];
    call.guarded = true;
    try {
      any = CheckCall(tested, call) == Ran::kYes || any;
    } catch (const Violation& violation) {
      throw violation.WithRule(kNarrowIndices);
    }
  }
  if (!any) throw Unsupported("the device has no kernel with indices");
}

using View = Tensor (*)(const Tensor& x);

// Views of a matrix, each of which covers one contiguous range of its memory.
constexpr std::pair<std::string_view, View> kViews[] = {
    {"x[1:3]", [](const Tensor& x) { return Op("slice")({x}, {1, 3, 1}); }},
    {"x[0:2]", [](const Tensor& x) { return Op("slice")({x}, {0, 2, 1}); }},
    {"x[1]", [](const Tensor& x) { return Op("select")({x}, {0, 1}); }},
    {"reshape(x, -1)",
     [](const Tensor& x) { return Op("reshape")({x}, {-1}); }},
    {"expand_dims(x)", [](const Tensor& x) { return Op("expand_dims")({x}); }},
    {"permute_dims(x, [0, 1])",
     [](const Tensor& x) { return Op("permute_dims")({x}, {Shape{0, 1}}); }},
    {"broadcast_to(x, x.shape)",
     [](const Tensor& x) { return Op("broadcast_to")({x}, {x.shape()}); }},
};

// Donates `x` to an op, which may then overwrite it.
void Overwrite(const TestedDevice& tested, Tensor x) {
  const Array other = tested.SmallIntegers(ShapeOf(x));
  Tensors inputs(2);
  inputs[0] = std::move(x);
  inputs[1] = Upload(other, tested.device());
  Download(support::Apply(*tested.BinaryOp().get(), inputs, {}, tested.device(),
                          nullptr, 1)[0]);
}

void SubBuffers(TestedDevice& tested) {
  const Op binary_op = tested.BinaryOp();
  const Array array = tested.SmallIntegers({4, 256}, 1);
  for (const auto& [text, make] : kViews) {
    const View view = make;
    const Array expected = Download(view(Upload(array, Reference())));
    BeginStep(fmt::format("x, after {} was donated", text));
    Tensor x = Upload(array, tested.device());
    Overwrite(tested, view(x));
    ExpectSame(kSubBuffers, array, Download(x));

    BeginStep(
        fmt::format("x, after a jitted {} of {}", binary_op.get()->name, text));
    const Jit jit([&](const Tensors& args) -> Tensors {
      return {binary_op({view(args[0]), 3})};
    });
    Download(jit({x})[0]);
    ExpectSame(kSubBuffers, array, Download(x));

    BeginStep(
        fmt::format("{}, after x was donated and its memory reused", text));
    const Tensor part = view(x);
    Overwrite(tested, std::move(x));
    const Tensor successor =
        Upload(Array(array.dtype, array.shape), tested.device());
    ExpectSame(kSubBuffers, expected, Download(part));
  }
}

constexpr Case kCases[] = {
    {"device.ordinals", kOrdinals, EveryOrdinal},
    {"device.int32_indices", kNarrowIndices, NarrowIndices},
    {"device.sub_buffers", kSubBuffers, SubBuffers},
};

}  // namespace

std::span<const Case> DeclarationCases() { return kCases; }

}  // namespace tp::conformance
