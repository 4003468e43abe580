#include "tests/conformance/array.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <functional>
#include <numeric>
#include <string_view>
#include <utility>

#include "tensorplug/plugin.h"
#include "tests/conformance/case.h"

namespace tp::conformance {
namespace {

static_assert(std::endian::native == std::endian::little,
              "integers are narrowed and widened by copying their first bytes");

constexpr DLDataType kNumericDtypes[] = {
    kDtypeOf<float>,    kDtypeOf<double>,    kFloat16,
    kBfloat16,          kDtypeOf<bool>,      kDtypeOf<int8_t>,
    kDtypeOf<int16_t>,  kDtypeOf<int32_t>,   kDtypeOf<int64_t>,
    kDtypeOf<uint8_t>,  kDtypeOf<uint16_t>,  kDtypeOf<uint32_t>,
    kDtypeOf<uint64_t>, {kDLComplex, 64, 1}, {kDLComplex, 128, 1}};

// Every step of a case prints some, so this runs no op for the usual dtypes.
std::string FloatText(const Array& element) {
  const auto as = [&](auto number) {
    std::memcpy(&number, element.bytes.data(), sizeof number);
    return number;
  };
  if (element.dtype == kFloat64) return fmt::format("{}", as(0.0));
  if (element.dtype == kDtypeOf<float>) return fmt::format("{}", as(0.0F));
  if (element.dtype == kBfloat16) {
    return fmt::format("{}",
                       std::bit_cast<float>(uint32_t{as(uint16_t{})} << 16));
  }
  if (element.dtype.code != kDLComplex) {
    return FloatText(Cast(element, kDtypeOf<float>));
  }
  const auto pair = [](auto parts) {
    return fmt::format("({}, {})", parts[0], parts[1]);
  };
  return element.dtype.bits == 64 ? pair(as(std::array<float, 2>{}))
                                  : pair(as(std::array<double, 2>{}));
}

}  // namespace

Array::Array(DLDataType dtype, Shape shape)
    : dtype(dtype),
      shape(std::move(shape)),
      bytes(CountOf(this->shape) * item_size()) {}

std::span<const DLDataType> NumericDtypes() { return kNumericDtypes; }

const Device& Reference() {
  static const auto* const device = new Device("cpu(simd=none, threads=1)");
  return *device;
}

Tensor Upload(const Array& array, const Device& device,
              const TpContext* context) {
  Tensor tensor;
  Check(api->from_host(context, device.get(), array.dtype,
                       {array.shape.data(), array.shape.size()},
                       array.bytes.data(), tensor.out()));
  if (tensor->device->hooks->shard == nullptr) return tensor;
  // The draw is a hash, so that a failure repeats.
  const size_t draw = std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(array.bytes.data()),
       std::min<size_t>(array.bytes.size(), 256)});
  const auto axis = static_cast<int64_t>(draw % (array.shape.size() + 1));
  return axis < tensor->rank ? Shard(tensor, device, axis, context) : tensor;
}

Array Download(const Tensor& tensor, const TpContext* context) {
  if (tp_num_elements(tensor.get()) == TP_UNKNOWN_DIM) {
    throw Violation(kFillsSlot, "a known shape", ShapeText(tensor.shape()));
  }
  Array array(tensor->dtype, ShapeOf(tensor));
  Check(api->to_host(context, tensor.get(), array.bytes.data(),
                     array.bytes.size()));
  return array;
}

Array Cast(const Array& array, DLDataType dtype) {
  if (array.dtype == dtype) return array;
  static const Op astype("astype");
  return Download(astype({Upload(array, Reference())}, {dtype}));
}

Array Noise(DLDataType dtype, Shape shape, uint64_t seed) {
  Array array(dtype, std::move(shape));
  const uint64_t mask = dtype.code == kDLBool ? 0x0101010101010101 : UINT64_MAX;
  for (size_t i = 0; i < array.bytes.size(); i += sizeof(uint64_t)) {
    const uint64_t bits = Hash(seed, i) & mask;
    std::memcpy(&array.bytes[i], &bits,
                std::min(sizeof bits, array.bytes.size() - i));
  }
  return array;
}

int64_t CountOf(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1},
                         std::multiplies());
}

std::string TypeText(const Array& array) {
  return api->dtype_name(array.dtype) + ShapeText(array.shape);
}

std::string ElementText(const Array& array, size_t index) {
  const size_t size = array.item_size();
  Array element(array.dtype, {});
  std::memcpy(element.bytes.data(), &array.bytes[index * size], size);
  if (std::ranges::count(kNumericDtypes, array.dtype) == 0) {
    std::string digits;
    for (const uint8_t byte : element.bytes) {
      digits.insert(0, fmt::format("{:02x}", byte));
    }
    return "0x" + digits;
  }
  if (IsInexact(array.dtype)) return FloatText(element);
  uint64_t bits = 0;
  std::memcpy(&bits, element.bytes.data(), size);
  if (array.dtype.code != kDLInt) return std::to_string(bits);
  const int unused = 64 - array.dtype.bits;
  return std::to_string(static_cast<int64_t>(bits << unused) >> unused);
}

std::string ArrayText(const Array& array, int64_t copies) {
  constexpr size_t kEdge = 4;
  std::vector<std::string> values;
  for (size_t i = 0; i < array.size(); ++i) {
    if (i == kEdge && array.size() > 2 * kEdge) {
      values.emplace_back("...");
      i = array.size() - kEdge;
    }
    values.push_back(ElementText(array, i));
  }
  Shape shape = array.shape;
  if (copies > 1) shape[0] *= copies;
  return fmt::format("{}{} {{{}}}", api->dtype_name(array.dtype),
                     ShapeText(shape), fmt::join(values, ", "));
}

void ThrowMismatch(const Rule& rule, const Array& expected, const Array& found,
                   size_t index, const std::string& remark) {
  throw Violation(
      rule,
      fmt::format("{} at element {}{}", ElementText(expected, index), index,
                  remark),
      fmt::format("{}, in {}", ElementText(found, index), ArrayText(found)));
}

void ExpectSame(const Rule& rule, const Array& expected, const Array& found) {
  if (expected == found) return;
  if (expected.dtype != found.dtype || expected.shape != found.shape) {
    throw Violation(rule, TypeText(expected), TypeText(found));
  }
  const auto byte = std::ranges::mismatch(expected.bytes, found.bytes).in1;
  ThrowMismatch(rule, expected, found,
                (byte - expected.bytes.begin()) / expected.item_size());
}

}  // namespace tp::conformance
