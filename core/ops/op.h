// How an op is declared. Each family's file lists its rows, and everything else
// (checks, Python functions, reference, conformance cases) follows from them.

#ifndef TENSORPLUG_CORE_OPS_OP_H_
#define TENSORPLUG_CORE_OPS_OP_H_

#include <array>
#include <span>
#include <string>
#include <vector>

#include "core/base/dtype.h"
#include "core/base/shape.h"
#include "core/ops/derivative.h"
#include "core/ops/signature.h"
#include "core/tensor/tensor.h"

namespace tensorplug {

struct Op;
class Expr;
class Scope;
class Callback;

// The type of a result, and then the result itself.
struct Result {
  DLDataType dtype{};
  Dims shape;
  TensorRef tensor;
};

// One application of an op, on its way from the caller to a device.
struct Call {
  explicit Call(const Op& op) : op(&op) {}
  Call(const Call&) = delete;  // `attrs` may point into the call itself.
  Call& operator=(const Call&) = delete;

  Tensor& input(size_t i) const { return *Tensor::From(inputs[i]); }
  // As a plugin sees it.
  TpCall Exposed(TpTensor** results) const;
  // `first`, and then those that it takes out of `more`.
  Tensors AllResults(TensorRef first);
  // Replaces one of the first three attributes with a list.
  void SetInts(size_t i, Dims values) {
    lists.at(i) = std::move(values);
    attrs[i] = tp::Attr(Ints(lists[i]));
  }

  const Op* op;
  Device* device = nullptr;
  absl::InlinedVector<const TpTensor*, 4> inputs;  // Null where absent.
  absl::InlinedVector<TpAttr, 5> attrs;
  uint64_t donated = 0;
  Callback* callback = nullptr;  // Of host_call and with_derivative.

  // Set by the op's rules.
  DLDataType operands{};  // What the operands are converted to.
  DLDataType dtype{};     // Of the result.
  Dims shape;
  // Of the results. Starts as what the inputs add up to; see TpTensor.varies.
  uint32_t varies = 0;
  // The results after the first. The shape rule lists their types, and whatever
  // returns the first result leaves the others here.
  std::vector<Result> more;

  // Storage for attributes that are lists.
  std::array<Dims, 3> lists;
  Dims singles;
};

// Checks a call, and sets its dtypes or its shape. It puts the attributes that
// it reads into canonical form, and must leave a canonical call as it is, since
// wrapper devices forward those.
using Rule = Status (*)(Call& call);

// Operands and result have the promoted dtype of the operands.
Status Promoted(Call& call);
// The result has the broadcast shape of the inputs.
Status Broadcast(Call& call);

struct Row {
  const char* signature;  // See signature.h.
  const char* doc;
  Category accepts = kAnyDtype;  // Of Call::operands.
  Rule dtype = Promoted;
  Rule shape = Broadcast;
  // Bit i is set if input i gives only its shape and dtype. It is then not
  // converted, has no derivative, and makes components differ only if that
  // shape does.
  uint8_t shape_only = 0;
  // The result as a view of input 0, which is on a strided device. Declines if
  // it must be a dense copy instead. Unless IsBasicView knows the op, it must
  // decompose into views too.
  StatusOr<TensorRef> (*view)(const Call& call) = nullptr;
  // The result in terms of other ops. May decline.
  Expr (*decompose)(const Scope& s) = nullptr;
  Derivative derivative;
  const char* samples = "";
  int32_t tolerance = 0;
  uint32_t flags = 0;   // TP_OP_CREATES, TP_OP_COLLECTIVE.
  bool writes = false;  // To input 0; only `assign` does.
  size_t results = 1;   // An op with more has no view and no decomposition.
};

// A row, parsed.
struct Op : TpOp {
  static const Op& From(const TpOp* op) { return *static_cast<const Op*>(op); }

  // The parameter that input `i` of a call belongs to.
  const TpParam& input_param(size_t i) const {
    return *signature.inputs[signature.variadic ? 0 : i];
  }

  bool GivesOnlyShape(size_t i) const {
    return i < 8 && (row.shape_only >> i & 1) != 0;
  }

  Row row;
  size_t index;
  Signature signature;
  // It has no attributes, and only promotes and broadcasts its inputs.
  bool is_map = false;
  TpOpRow registered{};  // Of an op that a plugin or a program added.
};

inline Tensors Call::AllResults(TensorRef first) {
  Tensors results;
  results.push_back(std::move(first));
  for (Result& result : more) results.push_back(std::move(result.tensor));
  return results;
}

inline TpCall Call::Exposed(TpTensor** results) const {
  return {.struct_size = sizeof(TpCall),
          .op = op,
          .device = device,
          .inputs = inputs.data(),
          .num_inputs = inputs.size(),
          .attrs = attrs.data(),
          .num_attrs = attrs.size(),
          .results = results,
          .num_results = results != nullptr ? op->num_results : 0,
          .donated = donated};
}

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_OPS_OP_H_
