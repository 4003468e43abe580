#include "plugins/parallel/sharded/placed_call.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <string_view>
#include <utility>

#include "plugins/parallel/sharded/relayout.h"
#include "support/device_facts.h"

namespace tp::sharded {
namespace {

// The levels on which all inputs are pending sums, if the op can run on their
// terms. Scaling the terms would not do: 0 * inf on an empty part is NaN.
Levels PassedSum(const Call& call) {
  static const Op add("add");
  const TpOp* op = call.call.op;
  const bool permutes = (op->flags & TP_OP_VIEW) != 0 &&
                        call.shape().size() == call.input(0).shape.size();
  if (!permutes && op != add.get()) return 0;
  const Levels levels = call.input(0).summed();
  const auto is_pending = [&](const Value* input) {
    return input->summed() == levels && Current(*input).summed() == levels;
  };
  return levels != 0 && std::ranges::all_of(call.values, is_pending) ? levels
                                                                     : 0;
}

// Repeats a call that permutes axes, whose attributes are lists, on a total.
PendingSum::View ViewOf(const TpCall& call) {
  std::vector<Shape> lists;
  for (const TpAttr& attr : std::span(call.attrs, call.num_attrs)) {
    lists.push_back(ToShape(IntsOf(attr)));
  }
  return [op = call.op, lists](const Steps& steps, const Tensor& total) {
    std::vector<TpAttr> attrs;
    attrs.reserve(lists.size());
    for (const Shape& list : lists) attrs.push_back(Attr(list));
    return steps.RunOn(
        {.op = op, .attrs = attrs.data(), .num_attrs = attrs.size()},
        {&total, 1});
  };
}

// The `op` of the all_reduce that combines the results of a reduction's pieces.
const char* CombinerOf(const TpOp& op) {
  const std::string_view name = op.combiner != nullptr ? op.combiner : "add";
  return name == "multiply"  ? "prod"
         : name == "maximum" ? "max"
         : name == "minimum" ? "min"
                             : "sum";
}

// The host scalar that is no greater than any element, or no less.
Tensor Extreme(DLDataType dtype, bool lowest) {
  if (dtype.code == kDLBool) return !lowest;
  const uint64_t ones = std::numeric_limits<uint64_t>::max() >>
                        (64 - std::min<int>(dtype.bits, 64));
  if (dtype.code == kDLUInt) return lowest ? 0 : ones;
  const auto most = static_cast<int64_t>(ones >> 1);
  if (dtype.code == kDLInt) return lowest ? -most - 1 : most;
  return lowest ? -HUGE_VAL : HUGE_VAL;
}

}  // namespace

PlacedCall::PlacedCall(const Steps& steps, const Call& call,
                       const Placement& placement, const Splits& kept)
    : steps_(steps),
      call_(call),
      placement_(placement),
      moved_(call.values.size()),
      passed_sum_(PassedSum(call)) {
  for (size_t i = 0; i < moved_.size(); ++i) {
    if (call.values[i] == nullptr) continue;
    const Value& input = call.input(i);
    Splits splits = placement.SplitsOf(i);
    if (i == 0 && !kept.empty()) {
      for (const Split& split : kept) Insert(splits, split);
    } else if (placement.HasSplitOn(i, TP_AXIS_WHOLE) ||
               placement.HasSplitOn(i, TP_AXIS_DECOMPOSE)) {
      steps.NoteGather(input);
    }
    if (!input.sum && input.repeats == 0 && input.splits == splits) continue;
    moved_[i] = passed_sum_ != 0 ? Moved(steps, input, splits).part
                                 : Relayout(steps, input, splits).part;
  }
}

Tensor& PlacedCall::part(size_t input) {
  if (!moved_[input]) moved_[input] = call_.input(input).part;
  return moved_[input];
}

// Changes the call so that its results on the members of `levels` combine to
// the whole one.
void PlacedCall::PrepareToCombine(Levels levels, TpCall& own) {
  const Mesh& mesh = steps_.mesh;
  const DLDataType dtype = call_.dtype();
  const std::string_view combiner = CombinerOf(*own.op);
  if (combiner == "max" || combiner == "min") {
    // An empty piece has no greatest element.
    const Shape none(part(0)->rank, 0);
    Shape more = none;
    for (const Split& split : placement_.SplitsOf(0)) {
      if ((split.levels & levels) != 0 && split.HasEmptyPiece()) {
        more[split.axis] = 1;
      }
    }
    if (more == none) return;
    part(0) = steps_.Run("pad", {part(0), Extreme(dtype, combiner == "max")},
                         {none, more});
    return;
  }
  for (size_t i = 0; i < moved_.size(); ++i) {
    const Levels once = levels & placement_.LevelsMissingFrom(i);
    if (call_.values[i] == nullptr || once == 0 ||
        call_.input(i).dtype != dtype) {
      continue;
    }
    Shape is_first(mesh.CountMembers(once), 0);
    is_first[0] = 1;
    const Tensor first =
        steps_.Run("equal", {steps_.PerMember(once, is_first), 1});
    part(i) = steps_.Run("where", {first, part(i), NeutralZero(dtype)});
  }
  // Terms in half precision would be rounded twice, and could overflow.
  constexpr DLDataType kWide = kDtypeOf<float>;
  if ((dtype != kFloat16 && dtype != kBfloat16) ||
      !support::Holds(*mesh.device(), kWide)) {
    return;
  }
  if (own.op == Op("matmul").get()) {
    own.op = Op("wide_matmul").get();
    return;
  }
  for (size_t i = 0; i < moved_.size(); ++i) {
    if (call_.values[i] == nullptr || call_.input(i).dtype != dtype) continue;
    part(i) = steps_.Run("astype", {part(i)}, {kWide});
  }
  attrs_.assign(own.attrs, own.attrs + own.num_attrs);
  for (TpAttr& attr : attrs_) {
    if (attr.kind == TP_DTYPE) attr.dtype = kWide;
  }
  own.attrs = attrs_.data();
}

Values PlacedCall::Run() {
  const size_t count = moved_.size();
  TpCall own = call_.call;
  const Levels combined = placement_.LevelsMissingFrom(count);
  if (combined != 0) PrepareToCombine(combined, own);
  std::vector<const TpTensor*> parts(count);
  for (size_t i = 0; i < count; ++i) {
    if (call_.values[i] == nullptr) continue;
    parts[i] = moved_[i] ? moved_[i].get() : call_.input(i).part.get();
    // The runtime overwrites a part only if nothing else holds it.
    if (moved_[i] && i < 64) own.donated |= uint64_t{1} << i;
  }
  own.inputs = parts.data();
  std::vector<Tensor> made(own.num_results);
  steps_.Run(own, made);

  Values results;
  for (size_t i = 0; i < made.size(); ++i) {
    const TpTensor& type = *call_.call.results[i];
    Value& result = results.emplace_back(
        Value{type.dtype, ToShape(ShapeOf(type)), std::move(made[i]),
              placement_.SplitsOf(count + i)});
    if (tp_num_elements(&type) == TP_UNKNOWN_DIM) {
      result.shape = ToShape(result.part.shape());
    }
  }
  if ((combined | passed_sum_) == 0) return results;
  Value& result = results[0];
  const char* combiner = CombinerOf(*call_.call.op);
  if (combiner != std::string_view("sum")) {
    result.part = steps_.Collective("all_reduce", result, result.part, combined,
                                    {Attr(combiner)});
    if (result.part->dtype != result.dtype) {
      result.part = steps_.Run("astype", {result.part}, {result.dtype});
    }
    return results;
  }
  if (combined != 0) {
    result.SumLater(combined, steps_.cause);
  } else if (count == 1 && call_.input(0).splits == placement_.SplitsOf(0) &&
             call_.input(0).repeats == 0) {
    result.SumAsView(call_.input(0).sum, ViewOf(own));
  } else {
    result.SumLater(passed_sum_, call_.input(0).sum->cause);
  }
  // A loss is summed at once, so that one process alone can then read it.
  if (result.shape.empty()) result = Summed(steps_, std::move(result));
  return results;
}

}  // namespace tp::sharded
