// Ops that rearrange axes. On a strided device all of them give views.

#include <algorithm>
#include <utility>

#include "core/ops/backward.h"
#include "core/ops/rules.h"

namespace tensorplug {
namespace {

// Canonical: -1 remains only if the input has an unknown dimension.
Status ReshapeShape(Call& call) {
  const Tensor& x = call.input(0);
  const Ints wanted = IntsOf(call.attrs[0]);
  const auto refuse = [&](const char* why) {
    return Invalid("cannot reshape {} to {}: {}", ShapeText(x.dims()),
                   TupleText(wanted), why);
  };
  call.shape() = ToDims(wanted);
  int64_t* inferred = nullptr;
  int64_t product = 1;
  for (int64_t& dim : call.shape()) {
    if (dim == -1 && inferred == nullptr) {
      inferred = &dim;
    } else if (dim < 0) {
      return refuse("one dimension may be -1, and no other negative");
    } else if (__builtin_mul_overflow(product, dim, &product)) {
      return refuse("the sizes differ");
    }
  }
  if (const int64_t count = tp_num_elements(&x); count != TP_UNKNOWN_DIM) {
    if (inferred != nullptr) {
      if (product == 0) return refuse("-1 could stand for any length");
      *inferred = count / product;
      product *= *inferred;
    }
    if (product != count) return refuse("the sizes differ");
  }
  call.SetInts(0, call.shape());
  return OkStatus();
}

// Walks both shapes from the back. A new axis must lie within one run of the
// old axes that are evenly spaced in memory.
bool FindReshapedStrides(const Tensor& x, Ints shape, Dims& strides) {
  int32_t axis = x.rank;
  int64_t stride = 1;
  int64_t left = 1;  // Of the current run, what no new axis has taken yet.
  for (size_t i = shape.size(); i-- > 0;) {
    while (left % shape[i] != 0) {
      if (x.shape[--axis] == 1) continue;
      if (left == 1) stride = x.strides[axis];
      if (x.strides[axis] != stride * left) return false;
      left *= x.shape[axis];
    }
    strides[i] = stride;
    stride *= shape[i];
    left /= shape[i];
  }
  return true;
}

StatusOr<TensorRef> ReshapeView(const Call& call) {
  Tensor& x = call.input(0);
  const TpAttr& copy = call.attrs[1];
  if (copy.kind == TP_BOOL && copy.i != 0) return Declined();
  if (x.IsDense()) return x.View(call.shape());
  Dims strides(call.shape().size());
  if (FindReshapedStrides(x, call.shape(), strides)) {
    return x.View(call.shape(), strides);
  }
  if (copy.kind == TP_NONE) return Declined();
  return Invalid("strides {} cannot be viewed as shape {}, and copy is false",
                 TupleText(x.steps()), ShapeText(call.shape()));
}

// For ops that only add or drop axes of length 1.
StatusOr<TensorRef> SameOrderView(const Call& call) {
  Tensor& x = call.input(0);
  Dims strides(call.shape().size());
  if (x.IsDense()) return x.View(call.shape());
  FindReshapedStrides(x, call.shape(), strides);
  return x.View(call.shape(), strides);
}

Expr AsReshape(const Scope& s) {
  return s.Run<"reshape">({s.input(0)}, {Ints(s.call.shape())});
}

Status ExpandShape(Call& call) {
  const Tensor& x = call.input(0);
  const int64_t rank = x.rank + std::ssize(IntsOf(call.attrs[0]));
  if (rank > TP_MAX_RANK) return CheckSize(Dims(rank), x.dtype);
  TP_RETURN_IF_ERROR(CanonicalAxes(call, 0, rank));
  call.shape() = ToDims(x.dims());
  for (const int64_t axis : IntsOf(call.attrs[0])) {
    call.shape().insert(call.shape().begin() + axis, 1);
  }
  return OkStatus();
}

Status SqueezeShape(Call& call) {
  const Tensor& x = call.input(0);
  TP_RETURN_IF_ERROR(CanonicalAxes(call, 0, x.rank));
  for (int64_t axis = 0; axis < x.rank; ++axis) {
    if (!Contains(IntsOf(call.attrs[0]), axis)) {
      call.shape().push_back(x.shape[axis]);
    } else if (!Compatible(x.shape[axis], 1)) {
      return Invalid("axis {} of shape {} does not have length 1", axis,
                     ShapeText(x.dims()));
    }
  }
  return OkStatus();
}

Dims Permuted(Ints values, Ints axes) {
  Dims permuted;
  for (const int64_t axis : axes) permuted.push_back(values[axis]);
  return permuted;
}

// The next four serve an op that gives axis Order(call)[i] of its input as
// axis i.
using AxisOrder = Dims (*)(const Call& call);

template <AxisOrder Order>
Status PermutedShape(Call& call) {
  call.shape() = Permuted(call.input(0).dims(), Order(call));
  return OkStatus();
}

template <AxisOrder Order>
void PermutedAxes(Axes& axes) {
  Axes::From(axes.input(0), 0);
  TpAxis* next = axes.result().data();
  for (const int64_t axis : Order(axes.call)) *next++ = axes.input(0)[axis];
}

template <AxisOrder Order>
StatusOr<TensorRef> PermutedView(const Call& call) {
  Tensor& x = call.input(0);
  return x.View(call.shape(), Permuted(x.steps(), Order(call)));
}

template <AxisOrder Order>
Expr AsPermutation(const Scope& s) {
  return s.Run<"permute_dims">({s.input(0)}, {Ints(Order(s.call))});
}

Dims GivenAxes(const Call& call) { return ToDims(IntsOf(call.attrs[0])); }

Dims TransposedAxes(const Call& call) {
  const int64_t rank = call.input(0).rank;
  Dims axes;
  for (int64_t axis = 0; axis < rank - 2; ++axis) axes.push_back(axis);
  axes.push_back(rank - 1);
  axes.push_back(rank - 2);
  return axes;
}

Status PermuteShape(Call& call) {
  const Tensor& x = call.input(0);
  TP_ASSIGN_OR_RETURN(Dims axes, NormalizeAxes(IntsOf(call.attrs[0]), x.rank));
  if (std::ssize(axes) != x.rank) {
    return Invalid("axes {} do not list every axis of shape {}",
                   TupleText(axes), ShapeText(x.dims()));
  }
  call.SetInts(0, axes);
  return PermutedShape<GivenAxes>(call);
}

int SameIfInOrder(std::span<const TpAttr> attrs, Ints /*shape*/) {
  return std::ranges::is_sorted(IntsOf(attrs[0])) ? 0 : -1;
}

Dims MovedAxes(const Call& call) {
  const Ints source = IntsOf(call.attrs[0]);
  const Ints destination = IntsOf(call.attrs[1]);
  Dims axes(call.input(0).rank, -1);
  for (size_t i = 0; i < source.size(); ++i) axes[destination[i]] = source[i];
  int64_t next = 0;
  for (int64_t& axis : axes) {
    while (Contains(source, next)) ++next;
    if (axis == -1) axis = next++;
  }
  return axes;
}

Status MoveShape(Call& call) {
  const Tensor& x = call.input(0);
  for (const size_t i : {0, 1}) {
    TP_ASSIGN_OR_RETURN(Dims axes,
                        NormalizeAxes(IntsOf(call.attrs[i]), x.rank));
    call.SetInts(i, axes);
  }
  if (call.attrs[0].ints.size != call.attrs[1].ints.size) {
    return Invalid("source and destination list different numbers of axes");
  }
  return PermutedShape<MovedAxes>(call);
}

StatusOr<TensorRef> BroadcastView(const Call& call) {
  Tensor& x = call.input(0);
  Dims strides(call.shape().size(), 0);
  const size_t added = call.shape().size() - x.rank;
  for (int32_t i = 0; i < x.rank; ++i) {
    if (x.shape[i] != 1) strides[added + i] = x.strides[i];
  }
  TensorRef view = x.View(call.shape(), strides);
  view->flags |= TP_TENSOR_COPY_ON_WRITE;
  view->broadcast = Tensor::Broadcast::kItself;
  return view;
}

StatusOr<TensorRef> FlipView(const Call& call) {
  Tensor& x = call.input(0);
  if (Contains(call.shape(), 0)) return x.View(call.shape());
  Dims strides = ToDims(x.steps());
  int64_t shift = 0;
  for (const int64_t axis : IntsOf(call.attrs[0])) {
    shift += (x.shape[axis] - 1) * strides[axis];
    if (x.shape[axis] > 1) strides[axis] *= -1;
  }
  return x.View(call.shape(), strides, shift);
}

Expr Flip(const Scope& s) {
  const size_t rank = s.call.shape().size();
  Dims start(rank, 0);
  Dims stop(rank, kEnd);
  Dims step(rank, 1);
  for (const int64_t axis : IntsOf(s.attr(0))) {
    start[axis] = step[axis] = -1;
    stop[axis] = -kEnd;
  }
  return s.Run<"slice">({s.input(0)}, {Ints(start), Ints(stop), Ints(step)});
}

Expr ReshapeBackward(const Backward& b) {
  return b.ReshapeLike(b.cotangent(), b.own());
}

template <OpName Inverse>
Expr UndoneBy(const Backward& b) {
  return b.Run<Inverse>({b.cotangent()}, {b.attr(0)});
}

Expr PermuteBackward(const Backward& b) {
  const Dims inverse = InverseOf(IntsOf(b.call.attrs[0]));
  return b.Run<"permute_dims">({b.cotangent()}, {Ints(inverse)});
}

constexpr OpDef kManipulation[] = {
    {.signature = "reshape(x, /, shape: ints, *, copy: bool = None)",
     .doc = "The elements of x in another shape, of which one dimension may "
            "be -1.",
     .shape = ReshapeShape,
     .view = ReshapeView,
     .identity = SameIfKnown,
     .derivative = {ReshapeBackward, kReadsNothing},
     .samples = "[] shape=[1, 1]; [3, 4] shape=[-1]; [2, 3, 4] shape=[4, 6]; "
                "[0, 3] shape=[3, 0]; [65537] shape=[1, -1]",
     .traits = TP_TRAIT_RESHAPES,
     .cost = TP_COST_INPUTS},
    {.signature = "expand_dims(x, /, axis: ints = 0)",
     .doc = "x with axes of length 1 at the given places of the result.",
     .shape = ExpandShape,
     .view = SameOrderView,
     .decompose = AsReshape,
     .identity = SameIfKnown,
     .derivative = {UndoneBy<"squeeze">, kReadsNothing},
     .samples = "[]; [3, 4] axis=[-1]; [3, 0] axis=[0, 2]",
     .traits = TP_TRAIT_RESHAPES},
    {.signature = "squeeze(x, /, axis: ints)",
     .doc = "x without the given axes, which have length 1.",
     .shape = SqueezeShape,
     .view = SameOrderView,
     .decompose = AsReshape,
     .identity = SameIfKnown,
     .derivative = {UndoneBy<"expand_dims">, kReadsNothing},
     .samples = "[1] axis=[0]; [3, 1, 4] axis=[-2]; [1, 0, 1] axis=[0, 2]",
     .traits = TP_TRAIT_RESHAPES},
    {.signature = "permute_dims(x, /, axes: ints)",
     .doc = "x with its axes in the given order.",
     .shape = PermuteShape,
     .axes = PermutedAxes<GivenAxes>,
     .view = PermutedView<GivenAxes>,
     .identity = SameIfInOrder,
     .derivative = {PermuteBackward, kReadsNothing},
     .samples = "[] axes=[]; [5, 13] axes=[1, 0]; [2, 3, 4] axes=[2, 0, 1]; "
                "[0, 3] axes=[1, 0]; [65537, 2] axes=[1, 0]"},
    {.signature = "matrix_transpose(x, /)",
     .doc = "x with its last two axes swapped.",
     .shape =
         [](Call& call) {
           TP_RETURN_IF_ERROR(CheckRankAtLeast(call.input(0), 2));
           return PermutedShape<TransposedAxes>(call);
         },
     .axes = PermutedAxes<TransposedAxes>,
     .view = PermutedView<TransposedAxes>,
     .decompose = AsPermutation<TransposedAxes>,
     .samples = "[3, 5]; [2, 3, 4]; [0, 2]"},
    {.signature = "moveaxis(x, source: ints, destination: ints, /)",
     .doc = "x with some axes moved, and the others kept in order.",
     .shape = MoveShape,
     .axes = PermutedAxes<MovedAxes>,
     .view = PermutedView<MovedAxes>,
     .decompose = AsPermutation<MovedAxes>,
     .samples = "[2, 3, 4] source=[0] destination=[-1]; "
                "[2, 3, 4, 5] source=[3, 0] destination=[0, 2]"},
    {.signature = "broadcast_to(x, /, shape: ints)",
     .doc = "x repeated along new leading axes and along those of length 1.",
     .shape =
         [](Call& call) {
           TP_RETURN_IF_ERROR(GivenShape(call));
           return CheckBroadcastsTo(call.input(0).dims(), call.shape());
         },
     .view = BroadcastView,
     .identity = SameIfKnown,
     .derivative = kPassThrough,
     .samples = "[] shape=[]; [] shape=[3, 5]; [3, 1] shape=[2, 3, 4]; "
                "[1] shape=[0]; [2] shape=[65537, 2]"},
    {.signature = "flip(x, /, *, axis: ints = None)",
     .doc = "x reversed along the given axes, or along all.",
     .shape =
         [](Call& call) {
           TP_RETURN_IF_ERROR(CanonicalAxes(call, 0, call.input(0).rank));
           return SameShape(call);
         },
     .axes = AllButAxis<0>,
     .view = FlipView,
     .decompose = Flip,
     .samples = "[]; [3, 5]; [2, 3, 4] axis=[-2]; [0, 3]; [65537]"},
};

}  // namespace

std::span<const OpDef> ManipulationOps() { return kManipulation; }

}  // namespace tensorplug
