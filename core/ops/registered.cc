// Ops that plugins and programs add to the table.

#include <algorithm>
#include <forward_list>
#include <string>

#include "core/base/global_lock.h"
#include "core/base/scanner.h"
#include "core/ops/backward.h"

namespace tensorplug {
namespace {

constexpr size_t kMaxSignatureBytes = 4096;
constexpr size_t kMaxSamplesBytes = 65536;

Status Infer(Call& call) {
  const TpCall exposed = call.Exposed(nullptr);
  int64_t shape[TP_MAX_RANK] = {};
  int32_t rank = 0;
  const Status status = ToStatus(
      call.op->registered.infer(&exposed, &call.dtype(), &rank, shape));
  if (IsDeclined(status)) return Broadcast(call);
  TP_RETURN_IF_ERROR(status);
  const auto valid = [](int64_t dim) { return dim >= TP_UNKNOWN_DIM; };
  if (rank < 0 || rank > TP_MAX_RANK ||
      !std::all_of(shape, shape + rank, valid)) {
    return Fail(TP_INTERNAL, "its infer function gave an impossible shape");
  }
  call.shape().assign(shape, shape + rank);
  return CheckDtype(call.dtype());
}

Expr AskForParts(const Scope& s) {
  TpTensor* raw = nullptr;
  const TpCall exposed = s.call.Exposed(&raw);
  const Status status =
      ToStatus(s.call.op->registered.decompose(&s.context, &exposed));
  auto result = TensorRef::Adopt(Tensor::From(raw));
  TP_RETURN_IF_ERROR(status);
  const Ints shape = s.call.shape();
  if (!result || result->device != s.call.device ||
      result->dtype != s.call.dtype() ||
      !std::equal(shape.begin(), shape.end(), result->shape,
                  result->shape + result->rank, Compatible)) {
    return Fail(TP_INTERNAL, "its decomposition did not give {} of shape {}",
                DtypeName(s.call.dtype()), ShapeText(shape));
  }
  return {s, std::move(result)};
}

Expr Differentiate(const Backward& b) {
  TpTensor* result = b.result().value()->get();
  const TpCall exposed = b.call.Exposed(&result);
  const Expr cotangent = b.cotangent();
  TpTensor* raw = nullptr;
  const Status status = ToStatus(b.call.op->registered.derivative(
      &b.context, &exposed, cotangent.value()->get(), b.wrt, &raw));
  auto pulled = TensorRef::Adopt(Tensor::From(raw));
  TP_RETURN_IF_ERROR(status);
  return {b, std::move(pulled)};
}

Status CheckLength(const char* what, std::string_view text, size_t limit) {
  if (text.size() <= limit) return OkStatus();
  return Invalid("the text of the {} is longer than the limit of {} bytes",
                 what, limit);
}

Status CheckRow(const TpOpRow& row) {
  if (row.signature == nullptr) return Invalid("the signature is null");
  TP_RETURN_IF_ERROR(
      CheckLength("signature", row.signature, kMaxSignatureBytes));
  TP_ASSIGN_OR_RETURN(const Signature signature, ParseSignature(row.signature));
  const std::string_view name = signature.name;
  const size_t dot = name.find('.');
  if (dot == std::string_view::npos || !IsName(name.substr(0, dot)) ||
      !IsName(name.substr(dot + 1))) {
    return Invalid("the name must be vendor.op in lower case, not `{}`", name);
  }
  if (row.samples == nullptr) return OkStatus();
  TP_RETURN_IF_ERROR(CheckLength("samples", row.samples, kMaxSamplesBytes));
  return Prefixed("samples", ParseSamples(signature, row.samples).status());
}

}  // namespace

StatusOr<const Op*> RegisterOp(const TpOpRow& given) {
  TP_RETURN_IF_ERROR(CheckRow(given));
  std::forward_list<std::string> texts;
  const auto keep = [&](const char* text) {
    return texts.emplace_front(text != nullptr ? text : "").c_str();
  };
  const OpDef def = {
      .signature = keep(given.signature),
      .doc = keep(given.doc),
      .shape = given.infer != nullptr ? Infer : Broadcast,
      .decompose = given.decompose != nullptr ? AskForParts : nullptr,
      .derivative = {given.derivative != nullptr ? Differentiate : nullptr},
      .samples = keep(given.samples),
      .tolerance = given.tolerance,
      .traits = TP_TRAIT_ABSOLUTE_BELOW_ONE,  // Its terms may cancel.
      .cost = TP_COST_UNKNOWN};
  const auto lock = Lock(Table::kRecords);
  static auto* const kept = new std::forward_list<std::string>;
  TP_ASSIGN_OR_RETURN(const Op* op, AddOp(def, given));
  kept->splice_after(kept->before_begin(), texts);
  return op;
}

}  // namespace tensorplug
