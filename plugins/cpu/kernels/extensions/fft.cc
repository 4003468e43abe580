// Fourier transforms along one axis, by pocketfft.

#include <algorithm>
#include <cmath>
#include <complex>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "plugins/cpu/device/view.h"
#include "plugins/cpu/kernels/copy.h"
#include "plugins/cpu/kernels/kernel.h"

// The threads are the device's, and a cache of plans would need a lock.
#define POCKETFFT_NO_MULTITHREADING
#define POCKETFFT_CACHE_SIZE 0
// Otherwise it calls aligned_alloc with sizes that C11 and ASan forbid.
#define _LIBCPP_HAS_NO_ALIGNED_ALLOCATION
#if __has_include(<pocketfft_hdronly.h>)
#include <pocketfft_hdronly.h>
#else
#include <gemmi/third_party/pocketfft_hdronly.h>  // Debian's only copy.
#endif

namespace tp::cpu {
namespace {

// Enough signals to fill the vectors and to repay the making of a plan.
constexpr int64_t kFewestSignals = 16;

// Dense memory of shape (outer, length, inner).
template <typename T>
struct Signals {
  pocketfft::stride_t strides() const {
    constexpr int64_t kSize = sizeof(T);
    return {length * inner * kSize, inner * kSize, kSize};
  }
  // The part that starts at (row, 0, column).
  Signals From(int64_t row, int64_t column) const {
    return {data + row * length * inner + column, length, inner};
  }

  T* data;
  int64_t length;
  int64_t inner;
};

// Copies `x` into `to`, cut or padded with zeros along `axis`.
template <typename T>
void Resize(const Launch& launch, const TpTensor& x, int64_t axis,
            int64_t outer, const Signals<T>& to) {
  const int64_t kept = std::min(x.shape[axis], to.length);
  if (kept < to.length) std::fill_n(to.data, outer * to.length * to.inner, T());
  View source(DataOf(x), sizeof(T));
  for (int64_t i = 0; i < x.rank; ++i) {
    source.Append(i == axis ? kept : x.shape[i], x.strides[i]);
  }
  View target(reinterpret_cast<std::byte*>(to.data), sizeof(T));
  target.Append(outer, to.length * to.inner);
  target.Append(kept * to.inner, 1);
  Copy(launch, source, target);
}

double Scale(std::string_view norm, bool forward, int64_t n) {
  if (norm == "ortho") return 1 / std::sqrt(n);
  return (norm == "forward") == forward ? 1.0 / n : 1;
}

template <typename T>
void Apply(const pocketfft::shape_t& shape, const Signals<std::complex<T>>& in,
           const Signals<std::complex<T>>& out, bool forward, double scale) {
  pocketfft::c2c<T>(shape, in.strides(), out.strides(), {1}, forward, in.data,
                    out.data, scale);
}
template <typename T>
void Apply(const pocketfft::shape_t& shape, const Signals<T>& in,
           const Signals<std::complex<T>>& out, bool forward, double scale) {
  pocketfft::r2c<T>(shape, in.strides(), out.strides(), size_t{1}, forward,
                    in.data, out.data, scale);
}
template <typename T>
void Apply(const pocketfft::shape_t& shape, const Signals<std::complex<T>>& in,
           const Signals<T>& out, bool forward, double scale) {
  pocketfft::c2r<T>(shape, in.strides(), out.strides(), size_t{1}, forward,
                    in.data, out.data, scale);
}

template <typename In, typename Out, bool kForward>
void Transform(const Launch& launch, const TpCall& call) {
  const TpTensor& x = *call.inputs[0];
  TpTensor& result = *call.results[0];
  const int64_t n = call.attrs[0].i;
  const int64_t axis = call.attrs[1].i;
  auto* data = reinterpret_cast<Out*>(launch.Allocate(result));
  if (data == nullptr) return;
  int64_t outer = 1;
  int64_t inner = 1;
  for (int64_t i = 0; i < x.rank; ++i) {
    if (i != axis) (i < axis ? outer : inner) *= x.shape[i];
  }
  const Signals<Out> out = {data, result.shape[axis], inner};

  Signals<In> in = {reinterpret_cast<In*>(DataOf(x)), x.shape[axis], inner};
  const int64_t needed = std::is_floating_point_v<Out> ? n / 2 + 1 : n;
  const bool usable =
      in.length >= needed && IsDense(x) && IsAligned(in.data, alignof(In));
  const Scratch copy(launch.allocator, usable ? 0 : outer * needed * inner,
                     sizeof(In));
  if (!usable) {
    in = {copy.data<In>(), needed, inner};
    Resize(launch, x, axis, outer, in);
  }

  const double scale = Scale(call.attrs[2].string, kForward, n);
  const bool by_rows = outer >= inner;
  const int64_t across = by_rows ? inner : outer;
  const int64_t grain = DivideUp(std::max(kFewestSignals, GrainFor(n)), across);
  launch.For(by_rows ? outer : inner, grain, [&](int64_t begin, int64_t end) {
    const int64_t row = by_rows ? begin : 0;
    const int64_t column = by_rows ? 0 : begin;
    Apply({static_cast<size_t>(by_rows ? end - begin : outer),
           static_cast<size_t>(n),
           static_cast<size_t>(by_rows ? inner : end - begin)},
          in.From(row, column), out.From(row, column), kForward, scale);
  });
}

template <typename T>
Kernel FindTransform(std::string_view op) {
  using Complex = std::complex<T>;
  if (op == "fft.fft") return Transform<Complex, Complex, true>;
  if (op == "fft.ifft") return Transform<Complex, Complex, false>;
  if (op == "fft.rfft") return Transform<T, Complex, true>;
  if (op == "fft.irfft") return Transform<Complex, T, false>;
  return nullptr;
}

}  // namespace

Kernel FindFft(const KernelQuery& query) {
  const int parts = query.operands.code == kDLComplex ? 2 : 1;
  return query.operands.bits / parts == 32 ? FindTransform<float>(query.op)
                                           : FindTransform<double>(query.op);
}

}  // namespace tp::cpu
