#include "core/tensor/scalar.h"

#include <bit>
#include <complex>
#include <cstring>
#include <limits>

namespace tensorplug {
namespace {

static_assert(std::numeric_limits<long double>::digits >= 64,
              "a long double must hold every 64-bit integer");
static_assert(std::endian::native == std::endian::little,
              "integers are narrowed by taking their first bytes");

template <typename T>
T Read(const TpTensor& scalar, size_t i = 0) {
  T value;
  std::memcpy(&value, static_cast<const T*>(scalar.payload) + i, sizeof value);
  return value;
}

template <typename T>
Element ElementOf(DLDataType dtype, T value) {
  Element element{dtype};
  std::memcpy(element.bytes, &value, sizeof value);
  return element;
}

template <typename T>
Element Real(long double value) {
  return ElementOf(tp::kDtypeOf<T>, static_cast<T>(value));
}

}  // namespace

StatusOr<TensorRef> MakeScalar(DLDataType dtype, const void* value) {
  for (const DLDataType wide :
       {kFloat64, kInt64, kBool, kUint64, kComplex128}) {
    if (dtype == wide) return Tensor::Scalar(dtype, value);
  }
  return Fail(TP_UNIMPLEMENTED,
              "a host scalar is bool, int64, uint64, float64 or complex128");
}

long double RealPart(const TpTensor& scalar) {
  if (scalar.dtype == kBool) return Read<uint8_t>(scalar) != 0 ? 1 : 0;
  if (scalar.dtype == kInt64) return Read<int64_t>(scalar);
  if (scalar.dtype == kUint64) return Read<uint64_t>(scalar);
  return Read<double>(scalar);
}

bool ScalarFits(const TpTensor& scalar, DLDataType dtype) {
  if (CategoryOf(dtype) != kIntegers) return true;
  const long double half = uint64_t{1} << (dtype.bits - 1);
  const long double value = RealPart(scalar);
  // A fraction is dropped, so the bounds lie just outside the range.
  return dtype.code == kDLInt ? value > -half - 1 && value < half
                              : value > -1 && value < 2 * half;
}

StatusOr<Element> ConvertScalar(const TpTensor& scalar, DLDataType dtype) {
  const long double real = RealPart(scalar);
  const bool complex = scalar.dtype == kComplex128;
  const std::complex<double> both(static_cast<double>(real),
                                  complex ? Read<double>(scalar, 1) : 0);
  if (dtype == kBool) return ElementOf(dtype, both != 0.0);
  if (dtype == kComplex128) return ElementOf(dtype, both);
  if (dtype == kComplex64) return ElementOf(dtype, std::complex<float>(both));
  if (complex) {
    return Fail(TP_UNIMPLEMENTED, "a complex scalar cannot become {}",
                DtypeName(dtype));
  }
  if (dtype.bits == 128 && CategoryOf(scalar.dtype) == kIntegers) {
    return ElementOf(scalar.dtype, Read<uint64_t>(scalar));
  }
  if (CategoryOf(dtype) == kIntegers) {
    if (!ScalarFits(scalar, dtype)) {
      return Fail(TP_OUT_OF_RANGE, "the scalar {:.20g} does not fit in {}",
                  real, DtypeName(dtype));
    }
    return real < 0 ? ElementOf(dtype, static_cast<int64_t>(real))
                    : ElementOf(dtype, static_cast<uint64_t>(real));
  }
  const bool via_float32 = dtype == kFloat32 || dtype.bits == 8;
  return via_float32 ? Real<float>(real) : Real<double>(real);
}

}  // namespace tensorplug
