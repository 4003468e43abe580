#include "plugins/verify/array.h"

#include <algorithm>
#include <cmath>

#include "support/call_text.h"

namespace tp::verify {
namespace {

DLDataType OfDoubles(DLDataType dtype) {
  return IsInexact(dtype) ? support::Widest(dtype) : support::kDouble;
}

}  // namespace

Array Array::Of(const TpTensor& tensor) {
  const Ints shape = ShapeOf(tensor);
  Array array = {tensor.dtype,
                 {shape.begin(), shape.end()},
                 std::string(tp_num_bytes(&tensor), '\0')};
  Check(api->to_host(current_context, &tensor, array.bytes.data(),
                     array.bytes.size()));
  return array;
}

Tensor Array::On(const Device& device) const {
  Tensor tensor;
  Check(api->from_host(current_context, device.get(), dtype,
                       {shape.data(), shape.size()}, bytes.data(),
                       tensor.out()));
  return tensor;
}

std::string Array::Type() const {
  return api->dtype_name(dtype) + support::ShapeText(shape);
}

const Device& Reference() {
  static const auto* const device = new Device("cpu(simd=none)");
  return *device;
}

const Device& Cpu() {
  static const auto* const device = new Device("cpu");
  return *device;
}

std::vector<double> Numbers(const Tensor& tensor) {
  const Tensor wide = Cast(tensor, OfDoubles(tensor->dtype));
  const size_t size = tp_num_bytes(wide.get());
  std::vector<double> numbers(size / sizeof(double));
  Check(api->to_host(current_context, wide.get(), numbers.data(), size));
  return numbers;
}

bool IsFinite(const Tensor& x) {
  return !x || !IsInexact(x->dtype) ||
         std::ranges::all_of(
             Numbers(x), [](double number) { return std::isfinite(number); });
}

Tensor FromNumbers(const std::vector<double>& numbers, DLDataType dtype,
                   Ints shape) {
  Tensor wide;
  Check(api->from_host(current_context, Cpu().get(), OfDoubles(dtype),
                       {shape.data(), shape.size()}, numbers.data(),
                       wide.out()));
  return Cast(wide, dtype);
}

TpCall Step::CallOn(const Device& device,
                    std::span<const TpTensor* const> tensors,
                    std::span<Tensor> results) const {
  return {.struct_size = sizeof(TpCall),
          .op = op,
          .device = device.get(),
          .inputs = tensors.data(),
          .num_inputs = tensors.size(),
          .attrs = attrs.data(),
          .num_attrs = attrs.size(),
          .results = Out(results),
          .num_results = results.size()};
}

std::vector<Tensor> Step::InputsOn(const Device& device) const {
  std::vector<Tensor> tensors;
  tensors.reserve(inputs.size());
  for (const Array* input : inputs) {
    tensors.push_back(input != nullptr ? input->On(device) : Tensor());
  }
  return tensors;
}

std::vector<Array> Step::RunOnCpu() const {
  const std::vector<Tensor> results =
      support::Apply(*op, InputsOn(Cpu()), attrs, Cpu());
  std::vector<Array> arrays;
  arrays.reserve(results.size());
  for (const Tensor& result : results) {
    // The CPU's indices are wider than some devices'.
    arrays.push_back(Array::Of(*Cast(result, dtypes[arrays.size()]).get()));
  }
  return arrays;
}

}  // namespace tp::verify
