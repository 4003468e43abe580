// How an op is declared. Each family's file lists its rows, and everything else
// (checks, Python functions, reference, conformance cases) follows from them.

#pragma once

#include <optional>
#include <span>

#include "core/ops/signature.h"
#include "core/tensor/type.h"

namespace tensorplug {

struct Call;
class Axes;
class Backward;
class Expr;
class Scope;

// Checks a call, and sets its dtypes or its shape. It puts the attributes that
// it reads into canonical form, which a comment that starts with "Canonical:"
// describes. It must leave a canonical call as it is, since wrapper devices
// forward those.
using Rule = Status (*)(Call& call);

// Operands and result have the promoted dtype of the operands.
Status Promoted(Call& call);
// The result has the broadcast shape of the inputs.
Status Broadcast(Call& call);

// The values that a derivative reads, and that a tape must therefore save.
// Dtypes and shapes are always at hand.
enum Reads : uint8_t {
  kReadsNothing = 0,
  kReadsOwnInput = 1 << 0,  // The one whose cotangent is asked for.
  kReadsOtherInputs = 1 << 1,
  kReadsResults = 1 << 2,
  kReadsIndices = 1 << 3,  // Of the other inputs, just indices and masks.
  kReadsInputs = kReadsOwnInput | kReadsOtherInputs,
  kReadsAll = kReadsInputs | kReadsResults,
};

struct Derivative {
  // The cotangent of one input, linear in the results' cotangents. Forward mode
  // is derived from it.
  Expr (*rule)(const Backward& b) = nullptr;
  Reads reads = kReadsAll;
  // Bit i is set if the derivative with respect to input i is zero. Bit 7
  // stands for all later inputs too.
  uint8_t ignored = 0;
  // In place of `rule`: the cotangents of all the wanted inputs, in order.
  StatusOr<Tensors> (*rule_all)(const Backward& b) = nullptr;
  // Forward mode applies the op itself to the tangents.
  bool linear = false;
  // The rule gets halves as float32, so that its steps do not overflow and its
  // result is rounded once.
  bool wide = false;

  bool exists() const { return rule != nullptr || rule_all != nullptr; }
};

constexpr Reads operator|(Reads a, Reads b) {
  return static_cast<Reads>(uint8_t{a} | uint8_t{b});
}

// The dtype in which kernels see an input that is no operand.
constexpr DLDataType DtypeOfKind(TpKind kind) {
  return kind == TP_MASK ? kBool : kind == TP_BYTES ? kUint8 : kInt64;
}

// One row of the op table.
struct OpDef {
  const char* signature;  // See signature.h.
  const char* doc;
  Category accepts = kAnyDtype;  // Of Call::operands.
  Rule dtype = Promoted;
  Rule shape = Broadcast;  // It also adds any results after the first.
  // How its axes correspond. By default they line up if the shapes are
  // broadcast, and otherwise the op needs whole tensors. See axes.h.
  void (*axes)(Axes& axes) = nullptr;
  // Bit i is set if input i gives only its shape and dtype. It is then not
  // converted, has no derivative, and makes components differ only if that
  // shape does.
  uint8_t shape_only = 0;
  // The result as a view of input 0, which is on a strided device. Declines if
  // it must be a dense copy instead. The op needs a derivative, or else a
  // decomposition into views.
  StatusOr<TensorRef> (*view)(const Call& call) = nullptr;
  // The result, or all the results, in terms of other ops. Either may decline.
  Expr (*decompose)(const Scope& s) = nullptr;
  StatusOr<Tensors> (*decompose_all)(const Scope& s) = nullptr;
  // For a call whose result has the type of an input: the index of the input
  // that the result equals, or -1. Further results equal the inputs after it.
  int (*identity)(std::span<const TpAttr> attrs, Ints shape) = nullptr;
  Derivative derivative;
  const char* samples = "";
  int32_t tolerance = 0;
  // These four are as in TpOp. The default cost is that of a view, or else of
  // the inputs.
  uint32_t flags = 0;  // TP_OP_CREATES, TP_OP_COLLECTIVE.
  uint32_t traits = 0;
  std::optional<TpCost> cost;
  const char* combiner = nullptr;
  size_t results = 1;
  bool writes = false;         // To input 0, as `assign` does.
  bool has_effects = false;    // It runs even if nothing needs its results.
  bool copy_on_write = false;  // Its results share memory with its inputs.
  // The runtime runs it, and no plugin or front end sees it. Its inputs stay on
  // their own devices, and its shape rule gives the whole types of its results.
  bool internal = false;
};

// Two values for OpDef::identity. SameValue is for an op that always gives
// input 0, and SameIfKnown for one that does if no dimension is unknown.
inline int SameValue(std::span<const TpAttr>, Ints) { return 0; }
inline int SameIfKnown(std::span<const TpAttr>, Ints shape) {
  return IsKnown(shape) ? 0 : -1;
}

// An op in the table: its row, with the signature parsed.
struct Op : TpOp {
  static const Op& From(const TpOp* op) { return *static_cast<const Op*>(op); }

  // The parameter that input `i` of a call belongs to.
  const TpParam& input_param(size_t i) const {
    return *signature.inputs[signature.variadic ? 0 : i];
  }
  bool GivesOnlyShape(size_t i) const {
    return i < 8 && (def.shape_only >> i & 1) != 0;
  }
  bool decomposes() const { return def.decompose || def.decompose_all; }

  OpDef def;
  size_t index;
  Signature signature;
  // It has no attributes, and only promotes and broadcasts its inputs.
  bool is_map = false;
  TpOpRow registered{};  // Of an op that a plugin or a program added.
};

}  // namespace tensorplug
