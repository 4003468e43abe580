#include "plugins/tpu/lowering/padding.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <numeric>
#include <utility>

#include "plugins/tpu/lowering/table.h"

namespace tp::tpu {
namespace {

// The fate of an input's axis is usually the number of the result's axis that
// it becomes, and the two are then padded alike. Otherwise it is one of these:
constexpr int64_t kExact = -1;     // It must not be padded.
constexpr int64_t kApart = -2;     // Its padding does not reach the result.
constexpr int64_t kCombined = -3;  // It is reduced, so its padding is masked.

// A call of an op, with the shapes that it has without padding.
struct Application {
  int64_t rank(size_t input) const { return std::ssize(inputs[input]); }

  std::vector<Shape> inputs;
  const TpAttr* attrs;
  Shape result;
  DLDataType dtype;  // Of the result.
};

// ----- What becomes of each axis of input `i`.

Shape Broadcasting(const Application& op, size_t i) {
  Shape fates = Axes(op.rank(i), std::ssize(op.result) - op.rank(i));
  for (int64_t axis = 0; axis < op.rank(i); ++axis) {
    if (op.inputs[i][axis] != op.result[fates[axis]]) fates[axis] = kExact;
  }
  return fates;
}

Shape Permuting(const Application& op, size_t i) {
  Shape fates(op.rank(i));
  for (int64_t to = 0; to < op.rank(i); ++to)
    fates[IntsOf(op.attrs[0])[to]] = to;
  return fates;
}

// An axis survives if it has the same length and as many elements before it.
Shape Reshaping(const Application& op, size_t i) {
  Shape fates(op.rank(i), kExact);
  int64_t before = 1;
  for (int64_t axis = 0; axis < op.rank(i); before *= op.inputs[i][axis++]) {
    int64_t passed = 1;
    for (size_t to = 0; to < op.result.size(); passed *= op.result[to++]) {
      if (passed == before && op.result[to] == op.inputs[i][axis]) {
        fates[axis] = static_cast<int64_t>(to);
      }
    }
  }
  return fates;
}

Shape Without(const Application& op, Ints reduced) {
  const bool keeps_axes = std::ssize(op.result) == op.rank(0);
  Shape fates;
  for (int64_t axis = 0, next = 0; axis < op.rank(0); ++axis) {
    const bool stays = std::ranges::count(reduced, axis) == 0;
    fates.push_back(stays ? next : kCombined);
    if (stays || keeps_axes) ++next;
  }
  return fates;
}

Shape Reducing(const Application& op, size_t) {
  return Without(op, IntsOf(op.attrs[0]));
}

// Padding cannot be masked in a complex product, since an infinity times 1 + 0j
// has a NaN part.
Shape ReducingToProduct(const Application& op, size_t i) {
  Shape fates = Reducing(op, i);
  if (op.dtype.code == kDLComplex)
    std::ranges::replace(fates, kCombined, kExact);
  return fates;
}

Shape Searching(const Application& op, size_t) {
  if (op.attrs[0].kind != TP_NONE) return Without(op, Shape{op.attrs[0].i});
  // Padding would move the flat positions, except on the first axis.
  Shape fates(op.rank(0), kExact);
  if (!fates.empty()) fates[0] = kCombined;
  return fates;
}

Shape Multiplying(const Application& op, size_t i) {
  const int64_t rank = op.rank(i);
  if (rank == 1) return {kCombined};
  const int64_t batch = std::max(op.rank(0), op.rank(1)) - 2;
  Shape fates = Axes(rank, batch + 2 - rank);
  for (int64_t axis = 0; axis < rank - 2; ++axis) {
    if (op.inputs[i][axis] != op.result[fates[axis]]) fates[axis] = kExact;
  }
  fates[rank - 2] = i == 0 ? batch : kCombined;
  fates[rank - 1] = i == 0 ? kCombined : std::ssize(op.result) - 1;
  return fates;
}

// The inputs are the queries, the keys, the values and perhaps a mask.
Shape Attending(const Application& op, size_t i) {
  const int64_t rank = op.rank(i);
  const int64_t last = std::ssize(op.result) - 1;
  Shape fates = Broadcasting(op, i);
  if (i == 3 && rank > 0) {
    const bool by_key = op.inputs[i].back() == op.inputs[1][op.rank(1) - 2];
    fates.back() = by_key ? kCombined : kExact;
  } else if (i < 3) {
    fates[rank - 2] = i == 0 ? last - 1 : kCombined;
    fates[rank - 1] = i == 2 ? last : kExact;
  }
  return fates;
}

Shape Joining(const Application& op, size_t i) {
  Shape fates = Axes(op.rank(i));
  fates[op.attrs[0].i] = kApart;
  return fates;
}

Shape Cutting(const Application& op, size_t i) {
  Shape fates = Axes(op.rank(i));
  for (int64_t axis = 0; axis < op.rank(i); ++axis) {
    const bool whole = op.inputs[i][axis] == op.result[axis];
    if (!whole || IntsOf(op.attrs[2])[axis] != 1) fates[axis] = kApart;
  }
  return fates;
}

Shape Taking(const Application& op, size_t i) {
  const int64_t along = op.attrs[0].i;
  if (i == 1) return Axes(op.rank(1), along);
  Shape fates = Axes(op.rank(0));
  for (int64_t& fate : fates) fate += fate > along ? op.rank(1) - 1 : 0;
  fates[along] = kExact;
  return fates;
}

Shape Exactly(const Application& op, size_t i) {
  return Shape(op.rank(i),
               kExact);  // NOLINT(modernize-return-braced-init-list)
}

// ----- Ops whose usual lowering has lengths or offsets in its text.

// Pads or trims the end of each axis.
Value Resize(const Value& x, const Shape& shape) {
  Shape common = shape;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    common[axis] = std::min(common[axis], x.shape[axis]);
  }
  const Shape zeros(x.rank(), 0);
  return Pad(Slice(x, zeros, common, Shape(x.rank(), 1)), zeros, zeros, shape);
}

// Whether each element's place along `axis` is below `length`.
Value IsBelow(Builder& builder, const Shape& shape, int64_t axis,
              int64_t length) {
  const DLDataType dtype = IndexDtype(shape[axis]);
  return Iota(builder, {dtype, shape}, axis) < Number(builder, dtype, length);
}

// Each part overwrites the padding of the one before it.
Value JoinAtOffsets(const TpOp&, Node n, const Application& op) {
  const int64_t axis = n.attrs[0].i;
  if (n.result.shape[axis] == op.result[axis]) return Concat(n.inputs, axis);
  // If a part's padding overhung the end, XLA would move the part back to fit.
  // So the result gets spare room, which is trimmed off afterwards.
  Shape room = n.result.shape;
  int64_t overhang = 0;
  for (size_t i = 1; i < n.inputs.size(); ++i) {
    if (n[i].shape[axis] == op.inputs[i][axis]) continue;
    overhang = std::max(overhang, n[i].shape[axis]);
  }
  room[axis] += overhang;
  Value joined = n[0].size() > 0 ? Resize(n[0], room)
                                 : Zeros(n.builder, {n.result.dtype, room});
  const DLDataType dtype = IndexDtype(room[axis]);
  Values starts(room.size(), Integer(n.builder, dtype, 0));
  for (int64_t i = 1, start = 0; i < std::ssize(n.inputs); ++i) {
    start += op.inputs[i - 1][axis];
    if (n[i].size() == 0) continue;
    starts[axis] = Number(n.builder, dtype, start);
    joined = UpdateAt(joined, n[i], starts);
  }
  return Resize(joined, n.result.shape);
}

// The table fixes the type of `n`.
// NOLINTNEXTLINE(performance-unnecessary-value-param)
Value CutAtOffsets(const TpOp&, Node n, const Application& op) {
  const Window window(n);
  const DLDataType dtype = IndexDtype(2 * n[0].size());
  Shape span = n.result.shape;
  Shape room = n[0].shape;
  Values starts;
  for (int64_t axis = 0; axis < n[0].rank(); ++axis) {
    span[axis] = (span[axis] - 1) * window.step[axis] + 1;
    // If a slice's padding overhung the end, XLA would move its start back to
    // fit. So the input gets spare room.
    if (window.start[axis] + span[axis] > room[axis]) room[axis] += span[axis];
    const bool whole = op.inputs[0][axis] == op.result[axis];
    starts.push_back(
        (whole ? Integer : Number)(n.builder, dtype, window.start[axis]));
  }
  const Value cut = SliceAt(Resize(n[0], room), starts, span);
  return Reverse(Slice(cut, Shape(span.size(), 0), n.result.shape, window.step),
                 window.reversed);
}

// Adds the padding of the keys to what the mask hides.
Value AttendToTrueKeys(const TpOp& def, Node n, const Application& op) {
  const int64_t keys = op.inputs[1][op.rank(1) - 2];
  const int64_t room = n[1].shape[n[1].rank() - 2];
  if (room != keys) {
    const Value is_key = IsBelow(n.builder, {room}, 0, keys);
    const Value mask = n.has(3) ? n[3] & is_key : is_key;
    n.inputs.resize(3);
    n.inputs.push_back(mask);
  }
  return Apply(def, std::move(n));
}

// ----- The axes of the result on which an op can begin padding by itself.

AxisSet AnyAxis(const Application&) { return AxisSet().set(); }

AxisSet Forwards(const Application& op) {
  AxisSet axes;
  for (size_t axis = 0; axis < op.result.size(); ++axis) {
    axes[axis] = IntsOf(op.attrs[2])[axis] > 0;
  }
  return axes;
}

struct Rule {
  std::string_view op;
  Shape (*fates)(const Application& op, size_t input);
  // The reduction whose identity masks the padding of combined axes.
  std::string_view combiner;
  AxisSet (*may_grow)(const Application& op) = nullptr;
  Value (*lower)(const TpOp& def, Node padded, const Application& op) = nullptr;
};

constexpr Rule kElementwiseRule = {"", Broadcasting};
constexpr Rule kRules[] = {
    {"arange", Exactly, {}, AnyAxis},
    {"broadcast_to", Broadcasting, {}, AnyAxis},
    {"concat", Joining, {}, AnyAxis, JoinAtOffsets},
    {"slice", Cutting, {}, Forwards, CutAtOffsets},
    {"update", Exactly},
    {"permute_dims", Permuting},
    {"reshape", Reshaping},
    {"take", Taking},
    {"sum", Reducing, "add"},
    {"prod", ReducingToProduct, "multiply"},
    {"max", Reducing, "maximum"},
    {"min", Reducing, "minimum"},
    {"argmax", Searching, "maximum"},
    {"argmin", Searching, "minimum"},
    {"cumulative_sum", Broadcasting},
    {"cumulative_prod", Broadcasting},
    {"matmul", Multiplying, "add"},
    {"wide_matmul", Multiplying, "add"},
    {"nn.attention", Attending, "add", nullptr, AttendToTrueKeys},
};

// Null if the op takes no padding and has no offsets.
const Rule* RuleOf(const TpProgram& program) {
  const std::string_view op = program.nodes[0]->op->name;
  for (const auto rows : {ElementwiseLowerings(), FunctionLowerings()}) {
    if (std::ranges::count(rows, op, &Lowering::op) > 0) {
      return &kElementwiseRule;
    }
  }
  const Rule* rule = std::ranges::find(kRules, op, &Rule::op);
  return rule != std::end(kRules) ? rule : nullptr;
}

}  // namespace

// Powers of two at first, and then four steps from one power to the next.
int64_t Capacity(int64_t length) {
  const auto power = static_cast<int64_t>(std::bit_floor<uint64_t>(length));
  const int64_t step = power < 256 ? std::max<int64_t>(power, 32) : power / 4;
  return (length / step + 1) * step;
}

Shape Padded(Ints shape, const AxisSet& padded) {
  Shape stored(shape.begin(), shape.end());
  for (size_t axis = 0; axis < stored.size(); ++axis) {
    if (padded[axis]) stored[axis] = Capacity(stored[axis]);
  }
  return stored;
}

bool IsWorthPadding(DLDataType dtype, Ints shape, const AxisSet& padded) {
  const auto bytes = [&](Ints lengths) {
    return std::reduce(lengths.begin(), lengths.end(), dtype.bits / 8.0,
                       std::multiplies<double>());
  };
  return bytes(Padded(shape, padded)) <= 1.6 * bytes(shape) + (32 << 20);
}

bool IsOneOp(const TpProgram& program) {
  if (program.num_nodes != 1 || program.num_results != 1) return false;
  const TpNode& node = *program.nodes[0];
  // Another op's result may be padded otherwise than the argument it replaces.
  if (program.replaces[0] != TP_NO_VALUE &&
      std::string_view(node.op->name) != "update") {
    return false;
  }
  // The inputs are the arguments in their order, and then any absent ones.
  for (size_t i = 0; i < std::max(node.num_inputs, program.num_args); ++i) {
    const int32_t wanted = i < program.num_args ? i : TP_NO_VALUE;
    if (i >= node.num_inputs || node.inputs[i] != wanted) return false;
  }
  return TypeFrom(*program.values[node.result]).size() > 0 &&
         RuleOf(program) != nullptr;
}

bool BeginsPadding(const TpProgram& program) {
  return RuleOf(program)->may_grow != nullptr;
}

std::optional<OneOp> LowerOneOp(const TpProgram& program, const Target& target,
                                std::span<const AxisSet> padded,
                                AxisSet growing) {
  const TpNode& node = *program.nodes[0];
  const Rule& rule = *RuleOf(program);
  const Type result = TypeFrom(*program.values[node.result]);
  Application op = {
      .attrs = node.attrs, .result = result.shape, .dtype = result.dtype};
  for (size_t i = 0; i < program.num_args; ++i) {
    op.inputs.push_back(TypeFrom(*program.values[i]).shape);
  }

  // Which axes of the result are padded, and whether the combined ones are.
  if (rule.may_grow != nullptr) growing &= rule.may_grow(op);
  if (!IsWorthPadding(result.dtype, result.shape, growing)) growing.reset();
  std::vector<Shape> fates;
  AxisSet inherited;
  bool pads_combined = false;
  for (size_t i = 0; i < op.inputs.size(); ++i) {
    fates.push_back(rule.fates(op, i));
    for (int64_t axis = 0; axis < op.rank(i); ++axis) {
      const int64_t fate = fates[i][axis];
      if (!padded[i][axis]) continue;
      if (fate == kExact) return std::nullopt;
      if (fate >= 0) inherited.set(fate);
      // What is joined to a growing axis grows too.
      if (fate == kApart && rule.lower == JoinAtOffsets) inherited.set(axis);
      pads_combined |= fate == kCombined;
    }
  }
  growing |= inherited;
  if (!IsWorthPadding(result.dtype, result.shape, growing)) return std::nullopt;

  Builder builder(Builder::kNumbersAreArguments);
  Node call = {builder,
               target,
               {},
               node.attrs,
               {result.dtype, Padded(result.shape, growing)}};
  for (size_t i = 0; i < op.inputs.size(); ++i) {
    call.inputs.push_back(builder.Argument(
        {program.values[i]->dtype, Padded(op.inputs[i], padded[i])}));
  }
  builder.Begin(node.origin);
  for (size_t i = 0; i < op.inputs.size(); ++i) {
    // Both sides of a product must have the same length to sum over.
    AxisSet wanted = padded[i];
    for (int64_t axis = 0; axis < op.rank(i); ++axis) {
      const int64_t fate = fates[i][axis];
      if (fate >= 0) wanted[axis] = growing[fate];
      if (fate == kCombined && op.inputs.size() > 1)
        wanted[axis] = pads_combined;
    }
    Value& x = call.inputs[i];
    const Shape shape = Padded(op.inputs[i], wanted);
    x = x.size() > 0 ? Resize(x, shape) : Zeros(builder, {x.dtype, shape});
    // The program checks indices and integer exponents, and 0 is a valid one.
    const bool checked = i == 1 && Is(x.dtype, kIntegers);
    for (int64_t axis = 0; axis < op.rank(i); ++axis) {
      const bool combined = fates[i][axis] == kCombined;
      if (!padded[i][axis] || !(combined || checked)) continue;
      x = Select(IsBelow(builder, x.shape, axis, op.inputs[i][axis]), x,
                 Identity(combined ? rule.combiner : "add", x));
    }
  }
  if (CanFail(program, node)) CheckInput(program, node, call[1]);
  const Value y = rule.lower != nullptr
                      ? rule.lower(*node.op, std::move(call), op)
                      : Apply(*node.op, std::move(call));
  return OneOp{std::move(builder).Finish({y}, program.replaces), growing};
}

std::string LowerTrim(DLDataType dtype, Ints shape, const AxisSet& padded) {
  Builder builder;
  const Value x = builder.Argument({dtype, Padded(shape, padded)});
  return std::move(builder).Finish({Resize(x, Padded(shape, {}))}).code;
}

}  // namespace tp::tpu
