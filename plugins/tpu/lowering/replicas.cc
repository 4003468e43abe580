// The collectives, as programs that run once on each chip.

#include <fmt/format.h>

#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "plugins/tpu/lowering/lower.h"
#include "plugins/tpu/lowering/stablehlo.h"

namespace tp::tpu {
namespace {

// StableHLO's ops across all the replicas of a program.
class Replicas {
 public:
  explicit Replicas(int64_t count)
      : count_(count),
        group_(fmt::format("replica_groups = dense<[[{}]]> : tensor<1x{}xi64>",
                           List(Axes(count)), count)) {}

  Value AllGather(const Value& x, int64_t axis) const {
    Type joined = {x.dtype, x.shape};
    joined.shape[axis] *= count_;
    return Emit("all_gather", {x}, std::move(joined),
                fmt::format("all_gather_dim = {} : i64, {}", axis, group_));
  }

  Value AllToAll(const Value& x, int64_t split, int64_t concat) const {
    Type dealt = {x.dtype, x.shape};
    dealt.shape[split] /= count_;
    dealt.shape[concat] *= count_;
    return Emit("all_to_all", {x}, std::move(dealt),
                fmt::format("concat_dimension = {} : i64, {}, split_count = {} "
                            ": i64, split_dimension = {} : i64",
                            concat, group_, count_, split));
  }

  // Not every backend has collective_broadcast. So the root deals out its part,
  // and the pieces are gathered: this keeps every bit, and no replica holds a
  // copy of each other's part.
  Value BroadcastFrom(const Value& x, int64_t root) const {
    const int64_t piece = (x.size() + count_ - 1) / count_;
    const Value padded =
        Pad(Reshape(x, {x.size()}), Shape{0}, Shape{0}, {count_ * piece});
    const Value own =
        Slice(AllToAll(padded, 0, 0), Shape{root * piece}, {piece}, Shape{1});
    return Reshape(Slice(AllGather(own, 0), Shape{0}, {x.size()}, Shape{1}),
                   x.shape);
  }

  // An all_reduce, or with an `axis` a reduce_scatter.
  Value Reduction(std::string_view how, const Value& given,
                  int64_t axis = kWhole) const {
    const char* op = how == "prod"  ? "multiply"
                     : how == "max" ? "maximum"
                     : how == "min" ? "minimum"
                                    : "add";
    const Value x = Widen(given);
    Value y = Combine(op, x, axis);
    if (how == "mean") y = y / count_;
    // A backend's collectives pick by one comparison, which can lose a NaN.
    if ((how == "max" || how == "min") && Is(x.dtype, kFloats)) {
      y = Select(Combine("maximum", IsNan(x), axis), Like(y, NAN), y);
    }
    return Convert(y, given.dtype);
  }

 private:
  static constexpr int64_t kWhole = -1;

  Value Combine(std::string_view op, const Value& x, int64_t axis) const {
    if (op == "multiply" && Is(x.dtype, kComplexes)) {
      // NCCL would multiply the real and the imaginary parts separately.
      Shape stacked = x.shape;
      stacked.insert(stacked.begin(), 1);
      const Value one = Reshape(x, std::move(stacked));
      return Reduce(
          op, axis == kWhole ? AllGather(one, 0) : AllToAll(one, axis + 1, 0),
          Axes(1));
    }
    Type result = {x.dtype, x.shape};
    if (axis == kWhole) {
      return Emit("all_reduce", {x}, result, group_, Combiner(op, x));
    }
    result.shape[axis] /= count_;
    return Emit("reduce_scatter", {x}, result,
                fmt::format("{}, scatter_dimension = {} : i64", group_, axis),
                Combiner(op, x));
  }

  const int64_t count_;
  const std::string group_;
};

Value ApplyCollective(const TpCall& call, const Value& x) {
  const Replicas replicas(static_cast<int64_t>(call.num_inputs));
  const std::string_view op = call.op->name;
  const TpAttr* attrs = call.attrs;
  if (op == "all_reduce") return replicas.Reduction(attrs[0].string, x);
  if (op == "reduce_scatter") {
    return replicas.Reduction(attrs[1].string, x, attrs[0].i);
  }
  if (op == "all_gather") return replicas.AllGather(x, attrs[0].i);
  if (op == "all_to_all") return replicas.AllToAll(x, attrs[0].i, attrs[1].i);
  if (op == "broadcast_from") return replicas.BroadcastFrom(x, attrs[0].i);
  throw Error(TP_DECLINED, "it has no lowering to StableHLO");
}

}  // namespace

std::string LowerCollective(const TpCall& call) {
  Builder builder;
  const Value result =
      ApplyCollective(call, builder.Argument(TypeFrom(*call.inputs[0])));
  return std::move(builder).Finish({result}).code;
}

}  // namespace tp::tpu
