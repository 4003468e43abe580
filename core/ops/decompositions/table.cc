#include "core/ops/decompositions/table.h"

#include "core/ops/decompositions/row.h"

namespace tensorplug {
namespace {

// How many alternatives may lie within each other. It bounds the search.
constexpr int kMostDetours = 2;

bool HasKnownShapes(const Call& call) {
  return std::ranges::all_of(call.inputs, [](const TpTensor* x) {
    return x == nullptr || IsKnown(ShapeOf(*x));
  });
}

DLDataType In32Bits(DLDataType dtype) {
  return CategoryOf(dtype) == kFloats ? kFloat32 : kInt32;
}

// Whether the op gives the same result in 32 bits, once that is cast back.
bool MayWiden(const Call& call) {
  const Op& op = *call.op;
  const Category category = CategoryOf(call.operands);
  if ((category & kOrdered) == 0 || call.operands.bits >= 32 ||
      !call.device->Holds(In32Bits(call.operands)) || op.def.writes ||
      op.registered.signature != nullptr ||
      (op.flags & (TP_OP_CREATES | TP_OP_COLLECTIVE)) != 0 ||
      (op.traits & TP_TRAIT_OWN_PRECISION) != 0) {
    return false;
  }
  if (category == kBools && Is<"bitwise_invert">(call)) return false;
  return category == kFloats || op.is_map || (op.flags & TP_OP_PRIMITIVE) != 0;
}

StatusOr<Tensors> Widened(const Scope& s) {
  const Call& call = s.call;
  const DLDataType wide = In32Bits(call.operands);
  std::vector<Expr> inputs;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const bool is_operand = s.has(i) && !call.op->GivesOnlyShape(i) &&
                            call.op->input_param(i).kind <= TP_OPERANDS;
    inputs.push_back(is_operand ? s.Cast(s.input(i), wide) : s.input(i));
  }
  auto attrs = call.attrs;
  for (TpAttr& attr : attrs) {
    if (attr.kind == TP_DTYPE && attr.dtype == call.operands) attr.dtype = wide;
  }
  std::vector<Expr> results = s.RunAll(*call.op, inputs, attrs);
  for (size_t i = 0; i < results.size(); ++i) {
    results[i] = s.Cast(results[i], call.results[i].dtype);
  }
  return ValuesOf(results);
}

}  // namespace

bool LeadsBack(const Context& context, const Call& call) {
  for (const Detour* d = context.detour; d != nullptr; d = d->outer) {
    if (d->op == call.op && d->operands == call.operands &&
        d->result == call.dtype()) {
      return true;
    }
  }
  return false;
}

absl::InlinedVector<Decomposition, 4> DecompositionsOf(const Context& context,
                                                       const Call& call) {
  using namespace decompositions;  // NOLINT(google-build-using-namespace)
  absl::InlinedVector<Decomposition, 4> ways;
  const OpDef& def = call.op->def;
  if (call.op->decomposes()) ways.push_back({def.decompose, def.decompose_all});
  if (!HasKnownShapes(call)) return ways;

  const std::string_view name = call.op->name;
  const auto add = [&](Rows rows, bool is_alternative) {
    for (const Row& row : rows) {
      if (row.op == name && (row.operands & CategoryOf(call.operands)) != 0) {
        ways.push_back({row.decompose, nullptr, is_alternative});
      }
    }
  };
  for (const auto family : {decompositions::Arithmetic, Bits, ComplexNumbers,
                            Functions, Ordering, Powers, Reductions, Writes}) {
    add(family(), false);
  }
  int detours = 0;
  for (const Detour* d = context.detour; d != nullptr; d = d->outer) ++detours;
  if (detours >= kMostDetours) return ways;
  add(Alternatives(), true);
  if (MayWiden(call)) ways.push_back({nullptr, Widened, true});
  return ways;
}

Status DecomposeBy(const Decomposition& way, const Context& context, Call& call,
                   Runner run) {
  const Detour detour = {call.op, call.operands, call.dtype(), context.detour};
  Context inner(&context);
  inner.recording = context.recording;
  if (way.is_alternative) inner.detour = &detour;
  const Scope scope(inner, call, run);
  return way.decompose != nullptr ? call.SetResult(way.decompose(scope).value())
                                  : call.SetResults(way.decompose_all(scope));
}

}  // namespace tensorplug
