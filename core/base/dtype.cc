#include "core/base/dtype.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <utility>

namespace tensorplug {
namespace {

constexpr uint8_t kBcomplexCode = 18;  // Named in dlpack.h from 1.4 on.

constexpr std::pair<DLDataType, const char*> kDtypes[] = {
    {kBool, "bool"},
    {{kDLInt, 8, 1}, "int8"},
    {{kDLInt, 16, 1}, "int16"},
    {{kDLInt, 32, 1}, "int32"},
    {kInt64, "int64"},
    {{kDLUInt, 8, 1}, "uint8"},
    {{kDLUInt, 16, 1}, "uint16"},
    {{kDLUInt, 32, 1}, "uint32"},
    {kUint64, "uint64"},
    {tp::kFloat16, "float16"},
    {tp::kBfloat16, "bfloat16"},
    {kFloat32, "float32"},
    {kFloat64, "float64"},
    {kComplex64, "complex64"},
    {kComplex128, "complex128"},
    {{kDLFloat8_e3m4, 8, 1}, "float8_e3m4"},
    {{kDLFloat8_e4m3, 8, 1}, "float8_e4m3"},
    {{kDLFloat8_e4m3b11fnuz, 8, 1}, "float8_e4m3b11fnuz"},
    {{kDLFloat8_e4m3fn, 8, 1}, "float8_e4m3fn"},
    {{kDLFloat8_e4m3fnuz, 8, 1}, "float8_e4m3fnuz"},
    {{kDLFloat8_e5m2, 8, 1}, "float8_e5m2"},
    {{kDLFloat8_e5m2fnuz, 8, 1}, "float8_e5m2fnuz"},
    {{kDLFloat8_e8m0fnu, 8, 1}, "float8_e8m0fnu"},
    {{kDLComplex, 32, 1}, "complex32"},
    {{kBcomplexCode, 32, 1}, "bcomplex32"},
    {{kDLInt, 128, 1}, "int128"},
    {{kDLUInt, 128, 1}, "uint128"},
    {{kDLFloat, 128, 1}, "float128"},
    {{kDLOpaqueHandle, 64, 1}, "handle"},
};

constexpr DLDataType Dtype(uint8_t code, int bits) {
  return {code, static_cast<uint8_t>(bits), 1};
}

// The width of the float that a dtype promotes to. For a complex dtype, it is
// the width of one part.
int FloatBits(DLDataType dtype) {
  switch (CategoryOf(dtype)) {
    case kIntegers:
      return std::min(2 * dtype.bits, 64);
    case kComplexes:
      return dtype.bits / 2;
    default:
      return dtype.bits;
  }
}

DLDataType PromoteIntegers(DLDataType a, DLDataType b) {
  if (a.code == b.code) return a.bits > b.bits ? a : b;
  if (a.code == kDLUInt) std::swap(a, b);
  if (b.bits == 64) return kFloat64;
  return Dtype(kDLInt, std::max<int>(a.bits, 2 * b.bits));
}

}  // namespace

const char* DtypeName(DLDataType dtype) noexcept {
  // By type code and size in bytes: a table, since every import looks here.
  static constexpr auto kNames = [] {
    std::array<std::array<const char*, 32>, kBcomplexCode + 1> names{};
    for (const auto& [known, name] : kDtypes) {
      names[known.code][known.bits / 8] = name;
    }
    return names;
  }();
  if (dtype.lanes != 1 || dtype.bits % 8 != 0 || dtype.code >= kNames.size()) {
    return nullptr;
  }
  return kNames[dtype.code][dtype.bits / 8];
}

bool DtypeAt(size_t index, DLDataType* dtype) noexcept {
  if (index >= std::size(kDtypes) || dtype == nullptr) return false;
  *dtype = kDtypes[index].first;
  return true;
}

std::optional<DLDataType> DtypeNamed(std::string_view name) {
  for (const auto& [dtype, known] : kDtypes) {
    if (known == name) return dtype;
  }
  return std::nullopt;
}

Status CheckDtype(DLDataType dtype) {
  if (DtypeName(dtype) != nullptr) return OkStatus();
  if (dtype.lanes != 1) {
    return Fail(TP_UNIMPLEMENTED, "a dtype must have 1 lane, not {} lanes",
                dtype.lanes);
  }
  return Fail(TP_UNIMPLEMENTED, "no dtype has type code {} and {} bits",
              dtype.code, dtype.bits);
}

StatusOr<DLDataType> Promote(DLDataType a, DLDataType b) {
  if (a == b) return a;
  if (CategoryOf(a) > CategoryOf(b)) std::swap(a, b);
  if (CategoryOf(b) == kCarried) {
    return Fail(TP_UNIMPLEMENTED,
                "{} and {} have no common dtype; convert one with astype",
                DtypeName(a), DtypeName(b));
  }
  if (a == kBool) return b;
  if (CategoryOf(b) == kIntegers) return PromoteIntegers(a, b);
  const int bits = std::max(FloatBits(a), FloatBits(b));
  if (CategoryOf(b) == kComplexes) return Dtype(kDLComplex, 2 * bits);
  if (bits > 16) return Dtype(kDLFloat, bits);
  // Neither of float16 and bfloat16 holds the other.
  return CategoryOf(a) == kFloats ? kFloat32 : b;
}

}  // namespace tensorplug
