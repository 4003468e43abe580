// Gradients. A device has no hook for them, but they feed its kernels and its
// compiler the views, broadcasts and reused values of a backward pass.

#include <algorithm>
#include <cmath>
#include <vector>

#include "tensorplug/gradient.hpp"
#include "tests/conformance/case.h"
#include "tests/conformance/progress.h"
#include "tests/conformance/tested_device.h"

namespace tp::conformance {
namespace {

// Relative to the greatest element. It covers the errors of some dozens of ops.
double ToleranceOn(const TestedDevice& tested) {
  if (tested.Declares(TP_DEVICE_BFLOAT16_PRODUCTS)) return 0x1p-3;
  return tested.Declares(TP_DEVICE_TF32_PRODUCTS) ? 0x1p-6 : 0x1p-12;
}

// The gradient of a small transformer block, for each of x, w, b and gain.
Tensors BlockGradients(const Tensors& args) {
  Tape tape;
  for (const Tensor& arg : args) tape.Watch(arg);
  const Tensor loss = tape.Record([&] {
    const Tensor& x = args[0];
    const Tensor hidden = Op("nn.gelu")({Op("matmul")({x, args[1]}) + args[2]});
    const Tensor scores =
        Op("matmul")({hidden, Op("matrix_transpose")({hidden})});
    const Tensor mixed = Op("matmul")({Op("nn.softmax")({scores}), hidden});
    const Tensor y = Op("nn.layer_norm")({mixed + hidden, args[3], args[2]});
    return Op("mean")({Op("tanh")({y}) * y});
  });
  return tape.Gradient({loss}, args);
}

// From -0.5 to 0.5, and exact in float32.
Tensors Arguments(DLDataType dtype, const Device& device) {
  Tensors args;
  for (const Shape& shape : {Shape{2, 5, 7}, {7, 9}, {9}, {9}}) {
    Array values(kFloat64, shape);
    for (size_t i = 0; i < values.size(); ++i) {
      values.doubles()[i] = Hash(args.size(), i) % 256 / 256.0 - 0.5;
    }
    args.push_back(Upload(Cast(values, dtype), device));
  }
  return args;
}

void ExpectGradients(const TestedDevice& tested, const Rule& rule,
                     const Body& gradients) {
  if (!tested.Holds(kDtypeOf<float>)) {
    throw Unsupported("the device does not hold float32");
  }
  BeginStep("the gradient of a small transformer block");
  const Tensors exact = BlockGradients(Arguments(kFloat64, Reference()));
  const Tensors results =
      gradients(Arguments(kDtypeOf<float>, tested.device()));
  for (size_t k = 0; k < exact.size(); ++k) {
    const Array expected = Download(exact[k]);
    const Array found = Cast(Download(results[k]), kFloat64);
    const auto [least, greatest] = std::ranges::minmax(expected.doubles());
    const double bound = ToleranceOn(tested) * std::max(-least, greatest);
    for (size_t i = 0; i < expected.size(); ++i) {
      if (std::abs(found.doubles()[i] - expected.doubles()[i]) <= bound) {
        continue;
      }
      ThrowMismatch(rule, expected, found, i);
    }
  }
}

void Eager(TestedDevice& tested) {
  ExpectGradients(tested, kValues, BlockGradients);
}

void Jitted(TestedDevice& tested) {
  RequireHook(tested.hooks().compile, "compile");
  const Jit jit(BlockGradients);
  ExpectGradients(tested, kProgramValues,
                  [&](const Tensors& args) { return jit(args); });
}

constexpr Case kCases[] = {
    {"gradient.eager", kValues, Eager},
    {"gradient.jitted", kProgramValues, Jitted},
};

}  // namespace

std::span<const Case> GradientCases() { return kCases; }

}  // namespace tp::conformance
