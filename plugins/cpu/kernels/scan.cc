// cumulative_sum and cumulative_prod.

#include <algorithm>
#include <array>
#include <complex>
#include <cstdint>
#include <functional>
#include <utility>

#include "plugins/cpu/device/lines.h"
#include "plugins/cpu/device/staging.h"
#include "plugins/cpu/kernels/kernel.h"
#include "plugins/cpu/simd/loops.h"

namespace tp::cpu {
namespace {

// Lines that lie side by side advance together, to use whole cache lines.
constexpr int64_t kLinesAtOnce = 64;

// Scans one line from its second element on, with the total in a register.
template <typename Combine, typename T, typename Wide>
void ScanLine(T* out, int64_t out_stride, const T* in, int64_t in_stride,
              int64_t length, Wide total) {
#pragma GCC unroll 4
  for (int64_t i = 1; i < length; ++i) {
    total = Combine()(total, Wide(in[i * in_stride]));
    out[i * out_stride] = static_cast<T>(total);
  }
}

// Totals are kept in Wide, so that long lines of float32 stay accurate.
template <typename T, typename Wide, typename Combine, int kIdentity>
void Scan(const Launch& launch, const TpCall& call) {
  TpTensor& slot = *call.results[0];
  if (tp_num_elements(&slot) == 0) return;
  const StagedInput x(launch, *call.inputs[0]);
  const StagedResult result(launch, slot);
  const int64_t axis = call.attrs[0].i;
  const int64_t initial = call.attrs[2].i;
  const Lines from(*x, axis);
  const Lines to(slot, axis, result.data(), sizeof(T));
  const int64_t at_once = to.stride > 1 ? kLinesAtOnce : 1;
  const auto scan = [&](int64_t first, int64_t end) {
    std::array<const T*, kLinesAtOnce> in;
    std::array<T*, kLinesAtOnce> out;
    std::array<Wide, kLinesAtOnce> totals;
    for (; first < end; first += at_once) {
      const int64_t count = std::min(at_once, end - first);
      for (int64_t j = 0; j < count; ++j) {
        out[j] = reinterpret_cast<T*>(to.starts.Address(first + j));
        if (initial != 0) *out[j] = kIdentity;
        if (from.length == 0) continue;
        out[j] += initial * to.stride;
        in[j] = reinterpret_cast<const T*>(from.starts.Address(first + j));
        totals[j] = *out[j] = *in[j];
      }
      if (count == 1 && from.length > 0) {
        ScanLine<Combine>(out[0], to.stride, in[0], from.stride, from.length,
                          totals[0]);
        continue;
      }
      for (int64_t i = 1; i < from.length; ++i) {
        for (int64_t j = 0; j < count; ++j) {
          totals[j] = Combine()(totals[j], Wide(in[j][i * from.stride]));
          out[j][i * to.stride] = static_cast<T>(totals[j]);
        }
      }
    }
  };
  launch.For(to.starts.count(), std::max(at_once, GrainFor(to.length)), scan);
  result.Finish();
}

template <typename Combine, int kIdentity>
Kernel ScanOf(DLDataType dtype) {
  using Single = std::complex<float>;
  using Double = std::complex<double>;
  // Signed integers wrap to the same bits as unsigned ones.
  if (dtype.code == kDLInt) dtype.code = kDLUInt;
  const std::pair<DLDataType, void (*)(const Launch&, const TpCall&)> scans[] =
      {{kDtypeOf<uint8_t>, Scan<uint8_t, uint64_t, Combine, kIdentity>},
       {kDtypeOf<uint16_t>, Scan<uint16_t, uint64_t, Combine, kIdentity>},
       {kDtypeOf<uint32_t>, Scan<uint32_t, uint64_t, Combine, kIdentity>},
       {kDtypeOf<uint64_t>, Scan<uint64_t, uint64_t, Combine, kIdentity>},
       {kDtypeOf<float>, Scan<float, double, Combine, kIdentity>},
       {kDtypeOf<double>, Scan<double, double, Combine, kIdentity>},
       {kComplex64, Scan<Single, Double, Combine, kIdentity>},
       {kComplex128, Scan<Double, Double, Combine, kIdentity>}};
  for (const auto& [known, scan] : scans) {
    if (known == ComputeDtype(dtype)) return scan;
  }
  return nullptr;
}

}  // namespace

Kernel FindScan(const KernelQuery& query) {
  if (query.op == "cumulative_sum") return ScanOf<std::plus<>, 0>(query.result);
  if (query.op == "cumulative_prod") {
    return ScanOf<std::multiplies<>, 1>(query.result);
  }
  return nullptr;
}

}  // namespace tp::cpu
