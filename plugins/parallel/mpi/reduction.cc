#include "plugins/parallel/mpi/reduction.h"

#include <cmath>
#include <cstdint>
#include <string>

#include "plugins/parallel/mpi/mailbox.h"
#include "tensorplug/handles.hpp"

namespace tp::parallel {
namespace {

constexpr auto kSum = [](auto a, auto b) { return a + b; };
constexpr auto kProduct = [](auto a, auto b) { return 1U * a * b; };
constexpr auto kMin = [](auto a, auto b) {
  return a < b || std::isnan(a) ? a : b;
};
constexpr auto kMax = [](auto a, auto b) {
  return a > b || std::isnan(a) ? a : b;
};

template <typename T, auto Combine>
void Fold(void* earlier, void* later, int* count, MPI_Datatype* /*type*/) {
  const T* a = static_cast<const T*>(earlier);
  T* b = static_cast<T*>(later);
  for (int i = 0, n = *count; i < n; ++i) {
    b[i] = static_cast<T>(Combine(a[i], b[i]));
  }
}

}  // namespace

// MPI_MIN and MPI_MAX may drop a NaN, and MPI leaves it open whether narrow
// integers wrap around. Not being commutative, our own give equal bits on all
// ranks.
template <typename T>
bool Reduction::Choose(std::string_view name, DLDataType dtype,
                       MPI_Datatype candidate) {
  if (dtype != kDtypeOf<T>) return false;
  type = candidate;
  if (sizeof(T) >= 4 && (name == "sum" || name == "prod")) return true;
  CheckMpi(MPI_Op_create(name == "min"   ? Fold<T, kMin>
                         : name == "max" ? Fold<T, kMax>
                         : name == "sum" ? Fold<T, kSum>
                                         : Fold<T, kProduct>,
                         /*commute=*/0, &op));
  own_op_ = true;
  return true;
}

Reduction::Reduction(std::string_view name, DLDataType dtype)
    : op(name == "sum" ? MPI_SUM : MPI_PROD) {
  if (dtype.code == kDLComplex) {
    type = dtype.bits == 64 ? MPI_C_FLOAT_COMPLEX : MPI_C_DOUBLE_COMPLEX;
  } else if (dtype.code == kDLBool) {
    type = MPI_C_BOOL;
    op = name == "sum" || name == "max" ? MPI_LOR : MPI_LAND;
  } else if (!(Choose<float>(name, dtype, MPI_FLOAT) ||
               Choose<double>(name, dtype, MPI_DOUBLE) ||
               Choose<int8_t>(name, dtype, MPI_INT8_T) ||
               Choose<int16_t>(name, dtype, MPI_INT16_T) ||
               Choose<int32_t>(name, dtype, MPI_INT32_T) ||
               Choose<int64_t>(name, dtype, MPI_INT64_T) ||
               Choose<uint8_t>(name, dtype, MPI_UINT8_T) ||
               Choose<uint16_t>(name, dtype, MPI_UINT16_T) ||
               Choose<uint32_t>(name, dtype, MPI_UINT32_T) ||
               Choose<uint64_t>(name, dtype, MPI_UINT64_T))) {
    throw Error(TP_UNIMPLEMENTED,
                std::string("MPI cannot reduce ") + api->dtype_name(dtype));
  }
}

Reduction::~Reduction() {
  if (own_op_) MPI_Op_free(&op);
}

}  // namespace tp::parallel
