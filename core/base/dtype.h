// The dtypes that tensors can have, and how they combine.

#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "core/base/status.h"
#include "tensorplug/handles.hpp"

namespace tensorplug {

inline constexpr DLDataType kBool = tp::kDtypeOf<bool>;
inline constexpr DLDataType kUint8 = tp::kDtypeOf<uint8_t>;
inline constexpr DLDataType kInt32 = tp::kDtypeOf<int32_t>;
inline constexpr DLDataType kUint32 = tp::kDtypeOf<uint32_t>;
inline constexpr DLDataType kInt64 = tp::kDtypeOf<int64_t>;
inline constexpr DLDataType kUint64 = tp::kDtypeOf<uint64_t>;
inline constexpr DLDataType kFloat32 = tp::kDtypeOf<float>;
inline constexpr DLDataType kFloat64 = tp::kDtypeOf<double>;
inline constexpr DLDataType kComplex64 = {kDLComplex, 64, 1};
inline constexpr DLDataType kComplex128 = {kDLComplex, 128, 1};

// Sets of dtypes. The first five do not overlap, and go in order of promotion.
enum Category : uint8_t {
  kBools = 1 << 0,
  kIntegers = 1 << 1,
  kFloats = 1 << 2,
  kComplexes = 1 << 3,
  kCarried = 1 << 4,  // Stored and moved, but never promoted or computed on.

  kBits = kBools | kIntegers,
  kNumbers = kIntegers | kFloats,
  kOrdered = kBools | kNumbers,
  kInexact = kFloats | kComplexes,
  kNumeric = kNumbers | kComplexes,
  kComputed = kOrdered | kComplexes,
  // A comparison may make its operands int128, which is otherwise carried.
  kComparable = kOrdered | kCarried,
  kAnyDtype = kComputed | kCarried,
};

// `dtype` must be one that tensors can have.
constexpr Category CategoryOf(DLDataType dtype) {
  switch (dtype.code) {
    case kDLBool:
      return kBools;
    case kDLInt:
    case kDLUInt:
      return dtype.bits <= 64 ? kIntegers : kCarried;
    case kDLFloat:
    case kDLBfloat:
      return dtype.bits <= 64 ? kFloats : kCarried;
    case kDLComplex:
      return dtype.bits >= 64 ? kComplexes : kCarried;
    default:
      return kCarried;
  }
}

constexpr bool IsDifferentiable(DLDataType dtype) {
  return (CategoryOf(dtype) & kInexact) != 0;
}

// The dtype of each part of a complex dtype, and any other as it is.
constexpr DLDataType RealDtype(DLDataType dtype) {
  if (CategoryOf(dtype) != kComplexes) return dtype;
  return dtype == kComplex64 ? kFloat32 : kFloat64;
}

// The least complex dtype that holds a float, and any other as it is.
constexpr DLDataType ComplexDtype(DLDataType dtype) {
  if (CategoryOf(dtype) != kFloats) return dtype;
  return dtype.bits == 64 ? kComplex128 : kComplex64;
}

constexpr int64_t ItemSize(DLDataType dtype) { return dtype.bits / 8; }

// TpRuntime.dtype_name and TpRuntime.dtype_at.
const char* DtypeName(DLDataType dtype) noexcept;
bool DtypeAt(size_t index, DLDataType* dtype) noexcept;

std::optional<DLDataType> DtypeNamed(std::string_view name);

// Refuses a dtype that tensors cannot have.
Status CheckDtype(DLDataType dtype);

// The array API's rules, and NumPy's between categories.
StatusOr<DLDataType> Promote(DLDataType a, DLDataType b);

}  // namespace tensorplug
