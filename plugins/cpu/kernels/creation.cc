// Constants, and matrices that are zero on one side of a diagonal.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "plugins/cpu/device/lines.h"
#include "plugins/cpu/kernels/copy.h"
#include "plugins/cpu/kernels/kernel.h"

namespace tp::cpu {
namespace {

void Fill(const Launch& launch, std::byte* element, TpTensor& result) {
  View repeated(element, SizeOf(result.dtype));
  repeated.Append(tp_num_elements(&result), 0);
  Copy(launch, repeated, launch.Allocate(result));
}

// Calls write(i, out) for row i of each matrix of the result, once it has been
// allocated, with the rows of all the matrices counted through.
template <typename Write>
void ForEachRow(const Launch& launch, TpTensor& result, const Write& write) {
  std::byte* out = launch.Allocate(result);
  if (out == nullptr) return;
  const int64_t columns = result.shape[result.rank - 1];
  const int64_t bytes = columns * SizeOf(result.dtype);
  launch.For(tp_num_elements(&result) / columns, 2 * GrainFor(columns),
             [&](int64_t row, int64_t end) {
               for (; row < end; ++row) write(row, out + row * bytes);
             });
}

// The column of diagonal `k` in a row of a matrix, between -1 and `columns`.
int64_t ColumnOf(int64_t k, int64_t row, int64_t columns) {
  return std::clamp(k, -row - 1, columns - row) + row;
}

void Eye(const Launch& launch, const TpCall& call, const Scalar& one) {
  const int64_t columns = call.results[0]->shape[1];
  const int64_t size = SizeOf(call.results[0]->dtype);
  ForEachRow(launch, *call.results[0], [&](int64_t row, std::byte* out) {
    std::memset(out, 0, columns * size);
    const int64_t column = ColumnOf(call.attrs[2].i, row, columns);
    if (column < 0 || column == columns) return;
    std::memcpy(out + column * size, one.data(), size);
  });
}

template <bool kLower>
void Triangle(const Launch& launch, const TpCall& call) {
  const TpTensor& x = *call.inputs[0];
  const Lines rows(x, x.rank - 1);
  const int64_t size = SizeOf(x.dtype);
  ForEachRow(launch, *call.results[0], [&](int64_t row, std::byte* out) {
    const int64_t column =
        ColumnOf(call.attrs[0].i, row % x.shape[x.rank - 2], rows.length);
    const int64_t edge =
        std::clamp<int64_t>(column + (kLower ? 1 : 0), 0, rows.length);
    const int64_t first = kLower ? 0 : edge;
    const int64_t kept = kLower ? edge : rows.length - edge;
    std::memset(out + (kLower ? edge * size : 0), 0,
                (rows.length - kept) * size);
    const std::byte* in = rows.starts.Address(row) + first * rows.stride * size;
    if (rows.stride == 1) {
      std::memcpy(out + first * size, in, kept * size);
    } else {
      CopyRun(out + first * size, size, in, rows.stride * size, kept, size);
    }
  });
}

// Some 8-bit floats have no zero whose bits are all clear.
bool HasPlainZero(DLDataType dtype) { return dtype.code <= kDLBool; }

// Null if the dtype cannot be cast to.
Kernel WithOne(const KernelQuery& query,
               void (*kernel)(const Launch&, const TpCall&, const Scalar&)) {
  const MapLoop cast = query.loops.Cast(kFloat32, query.result);
  if (cast == nullptr) return nullptr;
  const float unit = 1;
  const void* in = &unit;
  Scalar one{};
  cast(one.data(), &in, 1);
  return [=](const Launch& launch, const TpCall& call) {
    kernel(launch, call, one);
  };
}

}  // namespace

Kernel FindTriangular(const KernelQuery& query) {
  if (!HasPlainZero(query.result)) return nullptr;
  if (query.op == "tril") return Triangle<true>;
  if (query.op == "triu") return Triangle<false>;
  if (query.op == "eye") return WithOne(query, Eye);
  return nullptr;
}

Kernel FindConstant(const KernelQuery& query) {
  const std::string_view op = query.op;
  if (op == "empty_like") {
    return [](const Launch& launch, const TpCall& call) {
      launch.Allocate(*call.results[0]);
    };
  }
  if ((op == "zeros" || op == "zeros_like") && HasPlainZero(query.result)) {
    return [](const Launch& launch, const TpCall& call) {
      Fill(launch, Scalar{}.data(), *call.results[0]);
    };
  }
  if (op == "ones" || op == "ones_like") {
    return WithOne(
        query, [](const Launch& launch, const TpCall& call, const Scalar& one) {
          Fill(launch, Scalar(one).data(), *call.results[0]);
        });
  }
  if ((op == "full" || op == "full_like") && query.operands == query.result) {
    return [](const Launch& launch, const TpCall& call) {
      Fill(launch, DataOf(*call.inputs[call.num_inputs - 1]), *call.results[0]);
    };
  }
  return nullptr;
}

}  // namespace tp::cpu
