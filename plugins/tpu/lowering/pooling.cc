// Ops that combine the elements of each window.

#include <string>

#include "plugins/tpu/lowering/table.h"

namespace tp::tpu {
namespace {

// The attributes of reduce_window, which covers the batch and the channels too.
std::string PoolAttributes(const Node& n) {
  const auto after = [&](Shape leading, size_t attr) {
    const Ints spatial = IntsOf(n.attrs[attr]);
    leading.insert(leading.end(), spatial.begin(), spatial.end());
    return leading;
  };
  return Array("window_dimensions", after({1, 1}, 0)) + ", " +
         Array("window_strides", after({1, 1}, 1)) + ", " +
         Array("window_dilations", after({1, 1}, 3)) + ", " +
         PaddingAttribute(after({0, 0, 0, 0}, 2));
}

Value Pool(std::string_view op, const Node& n) {
  const Value start = Identity(op, n[0]);
  if (n[0].size() == 0) return BroadcastTo(start, n.result.shape);
  return Emit("reduce_window", {n[0], start}, {n[0].dtype, n.result.shape},
              PoolAttributes(n), Combiner(op, n[0]));
}

// Padding has the lowest value and the highest index, so any element beats it.
Value ArgmaxPool(const Node& n) {
  if (n.target.platform == "cuda") {
    throw Error(TP_DECLINED, "a GPU may lack a window over pairs of values");
  }
  const Value& x = n[0];
  if (x.size() == 0) {
    return BroadcastTo(Integer(n.builder, kInt64, -1), n.result.shape);
  }
  const Type plane = {x.dtype, {x.shape.begin() + 2, x.shape.end()}};
  const Value flat =
      Iota(n.builder, {IndexDtype(plane.size()), {plane.size()}}, 0);
  const Value i = BroadcastTo(Reshape(flat, plane.shape), x.shape);
  const Value none = Identity("minimum", i);
  const Value found = n.builder.Emit(
      "stablehlo.reduce_window", {x, i, Identity("maximum", x), none},
      {{x.dtype, n.result.shape}, {i.dtype, n.result.shape}}, PoolAttributes(n),
      Searcher("maximum", x, i))[1];
  return Select(found == none, Like(found, -1), found);
}

constexpr Lowering kPooling[] = {
    {"nn.max_pool", kReals, [](const Node& n) { return Pool("maximum", n); }},
    {"nn.argmax_pool", kReals, ArgmaxPool},
    Formula("nn.sum_pool", kFloats,
            [](const Node& n) { return Pool("add", n); }),
};

}  // namespace

std::span<const Lowering> PoolingLowerings() { return kPooling; }

}  // namespace tp::tpu
