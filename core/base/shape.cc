#include "core/base/shape.h"

#include <algorithm>
#include <numeric>

#include "core/base/dtype.h"

namespace tensorplug {
namespace {

std::string Text(Ints values, const char* minus_one) {
  std::string text = "(";
  for (size_t i = 0; i < values.size(); ++i) {
    if (i > 0) text += ", ";
    text += values[i] == -1 ? minus_one : std::to_string(values[i]);
  }
  return text + (values.size() == 1 ? ",)" : ")");
}

template <typename Overflows>
Status Grow(int64_t& dim, int64_t by, Overflows overflows) {
  if (dim == TP_UNKNOWN_DIM || by == TP_UNKNOWN_DIM) {
    dim = TP_UNKNOWN_DIM;
  } else if (overflows()) {
    return Fail(TP_RESOURCE_EXHAUSTED, "the result is longer than 2^63");
  }
  return OkStatus();
}

}  // namespace

std::string ShapeText(Ints shape) { return Text(shape, "None"); }
std::string TupleText(Ints values) { return Text(values, "-1"); }

bool IsKnown(Ints shape) { return !Contains(shape, TP_UNKNOWN_DIM); }

Status CheckDims(Ints shape) {
  for (const int64_t dim : shape) {
    if (dim < 0) {
      return Invalid("shape {} has a negative dimension", TupleText(shape));
    }
  }
  return OkStatus();
}

Status CheckSize(Ints shape, DLDataType dtype) {
  if (shape.size() > TP_MAX_RANK) {
    return Invalid("rank {} is past the limit of {}", shape.size(),
                   TP_MAX_RANK);
  }
  // Empty axes are left out so that the strides of an empty tensor fit too.
  int64_t bytes = ItemSize(dtype);
  for (const int64_t dim : shape) {
    if (dim > 0 && __builtin_mul_overflow(bytes, dim, &bytes)) {
      return Fail(TP_RESOURCE_EXHAUSTED,
                  "shape {} of {} takes more than 2^63 bytes", ShapeText(shape),
                  DtypeName(dtype));
    }
  }
  return OkStatus();
}

Status Lengthen(int64_t& dim, int64_t more) {
  return Grow(dim, more,
              [&] { return __builtin_add_overflow(dim, more, &dim); });
}

Status Multiply(int64_t& dim, int64_t times) {
  return Grow(dim, times,
              [&] { return __builtin_mul_overflow(dim, times, &dim); });
}

Status BroadcastWith(Dims& shape, Ints other) {
  const size_t common = std::min(shape.size(), other.size());
  for (size_t i = 1; i <= common; ++i) {
    const int64_t a = shape[shape.size() - i];
    const int64_t b = other[other.size() - i];
    if (!Compatible(a, b) && a != 1 && b != 1) {
      return Invalid("shapes {} and {} do not broadcast", ShapeText(shape),
                     ShapeText(other));
    }
  }
  for (size_t i = 1; i <= common; ++i) {
    int64_t& a = shape[shape.size() - i];
    const int64_t b = other[other.size() - i];
    if (b != 1 && (a == 1 || a == TP_UNKNOWN_DIM)) a = b;
  }
  if (const Ints leading = other.first(other.size() - common);
      !leading.empty()) {
    shape.insert(shape.begin(), leading.begin(), leading.end());
  }
  return OkStatus();
}

Status CheckBroadcastsTo(Ints shape, Ints target) {
  const auto fits = [](int64_t dim, int64_t wanted) {
    return dim == 1 || Compatible(dim, wanted);
  };
  if (shape.size() <= target.size() &&
      std::equal(shape.rbegin(), shape.rend(), target.rbegin(), fits)) {
    return OkStatus();
  }
  return Invalid("shape {} does not broadcast to {}", ShapeText(shape),
                 ShapeText(target));
}

StatusOr<int64_t> NormalizeAxis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) {
    return Fail(TP_OUT_OF_RANGE, "axis {} is out of range for rank {}", axis,
                rank);
  }
  return axis < 0 ? axis + rank : axis;
}

StatusOr<Dims> NormalizeAxes(Ints axes, int64_t rank) {
  Dims result;
  for (const int64_t given : axes) {
    TP_ASSIGN_OR_RETURN(const int64_t axis, NormalizeAxis(given, rank));
    if (Contains(result, axis)) {
      return Invalid("axis {} is repeated in {}", axis, TupleText(axes));
    }
    result.push_back(axis);
  }
  return result;
}

Dims AllAxes(int64_t rank) {
  Dims axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Dims InverseOf(Ints axes) {
  Dims inverse(axes.size());
  for (int64_t i = 0; i < std::ssize(axes); ++i) inverse[axes[i]] = i;
  return inverse;
}

int64_t CountOf(Ints shape) {
  int64_t count = 1;
  for (const int64_t dim : shape) count *= dim;
  return count;
}

bool Contains(Ints values, int64_t value) {
  return std::find(values.begin(), values.end(), value) != values.end();
}

}  // namespace tensorplug
