// The dtypes that XLA has, under their three names.

#pragma once

#include <algorithm>
#include <iterator>

#include "tensorplug/handles.hpp"

namespace tp::tpu {

struct Dtype {
  DLDataType ours;
  int pjrt;
  const char* mlir;
  // A TPU only imitates float64, with less range and precision.
  bool on_tpu = true;
};

inline constexpr Dtype kDtypes[] = {
    {{kDLBool, 8, 1}, 1, "i1"},
    {{kDLInt, 8, 1}, 2, "i8"},
    {{kDLInt, 16, 1}, 3, "i16"},
    {{kDLInt, 32, 1}, 4, "i32"},
    {{kDLInt, 64, 1}, 5, "i64"},
    {{kDLUInt, 8, 1}, 6, "ui8"},
    {{kDLUInt, 16, 1}, 7, "ui16"},
    {{kDLUInt, 32, 1}, 8, "ui32"},
    {{kDLUInt, 64, 1}, 9, "ui64"},
    {{kDLFloat, 16, 1}, 10, "f16"},
    {{kDLFloat, 32, 1}, 11, "f32"},
    {{kDLFloat, 64, 1}, 12, "f64", false},
    {{kDLBfloat, 16, 1}, 13, "bf16"},
    {{kDLComplex, 64, 1}, 14, "complex<f32>"},
    {{kDLComplex, 128, 1}, 15, "complex<f64>", false},
    {{kDLFloat8_e5m2, 8, 1}, 16, "f8E5M2"},
    {{kDLFloat8_e4m3fn, 8, 1}, 17, "f8E4M3FN"},
    {{kDLFloat8_e4m3b11fnuz, 8, 1}, 18, "f8E4M3B11FNUZ"},
    {{kDLFloat8_e5m2fnuz, 8, 1}, 19, "f8E5M2FNUZ", false},
    {{kDLFloat8_e4m3fnuz, 8, 1}, 20, "f8E4M3FNUZ", false},
};

inline const Dtype& Describe(DLDataType dtype) {
  const Dtype* found = std::ranges::find(kDtypes, dtype, &Dtype::ours);
  if (found != std::end(kDtypes)) return *found;
  throw Error(TP_DECLINED, std::string("XLA has no ") + api->dtype_name(dtype));
}

}  // namespace tp::tpu
