#include "core/ops/attention.h"

#include <algorithm>
#include <cmath>

#include "core/ops/rules.h"

namespace tensorplug {
namespace {

// The mask is input kMask, and any bias follows it.
// Canonical: scale is a number, unless the width of q is unknown, and a string
// in `causal` is "first" or "last".
template <bool kGroups, size_t kMask = 3>
Status AttentionShape(Call& call) {
  for (const size_t i : {0, 1, 2}) {
    TP_RETURN_IF_ERROR(CheckRankAtLeast(call.input(i), 2));
  }
  Dims& shape = call.shape() = ToDims(BatchOf(call.input(0).dims()));
  TP_ASSIGN_OR_RETURN(Dims batch, KeyBatch(call));
  if (kGroups && IsGrouped(HeadsOf(shape), HeadsOf(batch))) {
    if (shape.back() % batch.back() != 0) {
      return Invalid(
          "q has {} heads, which is no multiple of the {} of k and v",
          shape.back(), batch.back());
    }
    batch.back() = 1;
  }
  // The components may have several query heads for each of the key heads.
  if (kGroups && HeadsOf(shape) == TP_UNKNOWN_DIM && !batch.empty()) {
    batch.back() = 1;
  }
  TP_RETURN_IF_ERROR(BroadcastWith(shape, batch));
  const Ints q = call.input(0).dims().last(2);
  const Ints k = call.input(1).dims().last(2);
  const Ints v = call.input(2).dims().last(2);
  if (!Compatible(q[1], k[1])) {
    return Invalid("q has width {}, but k has {}", q[1], k[1]);
  }
  if (!Compatible(k[0], v[0])) {
    return Invalid("k has {} tokens, but v has {}", k[0], v[0]);
  }
  shape.insert(shape.end(), {q[0], k[0]});
  for (size_t i = kMask; i < call.inputs.size(); ++i) {
    if (call.inputs[i] == nullptr) continue;
    TP_RETURN_IF_ERROR(
        Prefixed(call.op->input_param(i).name,
                 CheckBroadcastsTo(call.input(i).dims(), shape)));
  }
  shape.back() = v[1];
  // As zeros and ones, a mask that is given as the bias would hide nothing.
  if (kGroups && call.inputs[kMask + 1] != nullptr &&
      call.input(kMask + 1).dtype == kBool) {
    return Fail(TP_UNIMPLEMENTED, "bias must not be bool; pass it as the mask");
  }
  if (call.attrs[0].kind == TP_NONE && q[1] != TP_UNKNOWN_DIM) {
    call.attrs[0] = Attr(1 / std::sqrt(std::max<int64_t>(q[1], 1)));
  }
  if (call.attrs[1].kind != TP_STRING) return OkStatus();
  return CanonicalChoice(call, 1, {"first", "last"});
}

Status AttentionBackwardShape(Call& call) {
  TP_RETURN_IF_ERROR((AttentionShape<true, 4>(call)));
  const auto same = [](Ints a, Ints b) {
    return std::ranges::equal(a, b, Compatible);
  };
  const Ints q = call.input(0).dims();
  const Ints k = call.input(1).dims();
  const Ints v = call.input(2).dims();
  if (q.size() < 3 || k.size() != q.size() ||
      !same(BatchOf(q), BatchOf(call.shape())) ||
      !same(BatchOf(k), BatchOf(v)) ||
      !same(q.first(q.size() - 3), k.first(k.size() - 3))) {
    return Invalid(
        "q, k and v need an axis of heads and equal axes before it, but have "
        "shapes {}, {} and {}",
        ShapeText(q), ShapeText(k), ShapeText(v));
  }
  if (!same(call.input(3).dims(), call.shape())) {
    return Invalid("the cotangent has shape {}, but the result has {}",
                   ShapeText(call.input(3).dims()), ShapeText(call.shape()));
  }
  call.AddResult(call.dtype(), ToDims(k));
  call.AddResult(call.dtype(), ToDims(v));
  return SameShape(call);
}

// The axes of width and of keys cannot be split. Nor can the queries, if the op
// is causal or sums over them.
void AttentionAxes(Axes& axes) {
  const Call& call = axes.call;
  const int64_t rank = std::ssize(call.shape());
  const bool is_backward = call.results.size() > 1;
  AlignedAxes(axes);
  axes.Replace(rank - 1);
  for (const size_t i : {1, 2}) axes.input(i).end()[-2].label = TP_AXIS_WHOLE;
  const TpAttr& causal = call.attrs[1];
  const bool is_causal =
      causal.kind == TP_BOOL ? causal.i != 0 : causal.kind != TP_NONE;
  if (is_causal || is_backward) axes.Replace(rank - 2);
  // With one key head, the backward op sums over the query heads.
  if (is_backward && call.input(1).shape[rank - 3] == 1) axes.Replace(rank - 3);
}

constexpr uint32_t kAttentionTraits = TP_TRAIT_ABSOLUTE_BELOW_ONE |
                                      TP_TRAIT_FINITE_INPUTS |
                                      TP_TRAIT_MULTIPLIES_MATRICES;

constexpr OpDef kAttention[] = {
    {.signature = "nn.attention(q, k, v, mask: mask = None, "
                  "scale: float = None, causal: bool = False)",
     .doc = "softmax(q @ k.mT * scale) @ v on shapes (..., tokens, width); "
            "scale defaults to 1 / sqrt(width). A query attends where mask is "
            "true and, if causal, to no key past its own index. One that "
            "attends to nothing gives zeros.",
     .accepts = kFloats,
     .shape = AttentionShape<false>,
     .axes = AttentionAxes,
     .decompose = UnlessEmpty<Attention>,
     .derivative = {.reads = kReadsInputs, .rule_all = AttentionBackward},
     .samples = "[3, 4] [5, 4] [5, 2] None; "
                "[2, 3, 7, 8] [2, 3, 7, 8] [2, 3, 7, 8] [2, 1, 1, 7]; "
                "[2, 5, 4] [5, 4] [5, 3] None causal=True scale=0.25; "
                "[2, 3, 4] [2, 6, 4] [2, 6, 4] [3, 6] causal=True; "
                "[0, 4] [5, 4] [5, 2] None; [3, 4] [0, 4] [0, 2] None",
     .tolerance = 64,
     .traits = kAttentionTraits,
     .cost = TP_COST_PAIRS},
    {.signature = "nn.grouped_attention(q, k, v, mask: mask = None, "
                  "bias = None, *, scale: float = None, causal: str = None)",
     .doc = "As nn.attention, with bias added to the scaled scores. If k and v "
            "have fewer heads (axis -3) than q, consecutive heads of q share "
            "one. causal aligns the 'first' query with the first key, or the "
            "'last' with the last.",
     .accepts = kFloats,
     .shape = AttentionShape<true>,
     .axes = AttentionAxes,
     .decompose = UnlessEmpty<GroupedAttention>,
     .derivative = {.reads = kReadsInputs, .rule_all = AttentionBackward},
     .samples = "[3, 2] [4, 2] [4, 2] None [3, 4]; "
                "[4, 2, 2] [2, 3, 2] [2, 3, 2] None [4, 1, 3] causal='last'; "
                "[2, 6, 1, 8] [2, 2, 19, 8] [2, 2, 19, 4] [19] None; "
                "[2, 4, 7, 8] [1, 2, 9, 8] [1, 2, 9, 8] [4, 7, 9] [2, 1, 7, 9] "
                "causal='first' scale=0.25; "
                "[5, 4] [3, 4] [3, 2] None None causal='last'; "
                "[4, 0, 4] [2, 5, 4] [2, 5, 2] None [5]; "
                "[3, 4] [0, 4] [0, 2] None [3, 1]",
     .tolerance = 64,
     .traits = kAttentionTraits,
     .cost = TP_COST_PAIRS},
    {.signature = "nn.attention_backward(q, k, v, cotangent, "
                  "mask: mask = None, bias = None, *, scale: float = None, "
                  "causal: str = None)",
     .doc = "The cotangents of q, k and v in nn.grouped_attention. All have an "
            "axis of heads, and equal axes before it.",
     .accepts = kFloats,
     .shape = AttentionBackwardShape,
     .axes = AttentionAxes,
     .decompose_all = AttentionGradients,
     .samples = "[1, 3, 2] [1, 4, 2] [1, 4, 2] [1, 3, 2] None None; "
                "[4, 1, 2] [2, 3, 2] [2, 3, 2] [4, 1, 2] None [4, 1, 3] "
                "causal='last'; "
                "[2, 3, 7, 8] [2, 1, 9, 8] [2, 1, 9, 4] [2, 3, 7, 4] [7, 9] "
                "None causal='first' scale=0.25; "
                "[1, 0, 4] [1, 5, 4] [1, 5, 2] [1, 0, 2] None None; "
                "[1, 3, 4] [1, 0, 4] [1, 0, 2] [1, 3, 2] None None",
     .tolerance = 256,
     .traits = TP_TRAIT_NORMWISE | kAttentionTraits,
     .cost = TP_COST_PAIRS,
     .results = 3},
};

}  // namespace

StatusOr<Dims> KeyBatch(const Call& call) {
  Dims batch = ToDims(BatchOf(call.input(1).dims()));
  TP_RETURN_IF_ERROR(BroadcastWith(batch, BatchOf(call.input(2).dims())));
  return batch;
}

std::span<const OpDef> AttentionOps() { return kAttention; }

}  // namespace tensorplug
