#include "core/dispatch/one_op.h"

#include <absl/strings/strip.h>

#include <cstring>
#include <memory>
#include <string>
#include <vector>

#include "core/base/global_lock.h"
#include "core/dispatch/piece.h"

namespace tensorplug {
namespace {

// Everything that the program depends on, as bytes.
std::string KeyOf(const Call& call) {
  std::string key;
  const auto add = [&](const auto& value) {
    key.append(reinterpret_cast<const char*>(&value), sizeof value);
  };
  const auto add_list = [&](Ints values) {
    add(values.size());
    for (const int64_t value : values) add(value);
  };
  add(call.op->index);
  add(call.operands);
  add(call.dtype);
  add(call.varies);
  for (const TpAttr& attr : call.attrs) {
    add(attr.kind);
    if (attr.kind == TP_INTS) {
      add_list(IntsOf(attr));
    } else if (attr.kind == TP_STRING) {
      key.append(attr.string, std::strlen(attr.string) + 1);
    } else if (attr.kind == TP_DTYPE) {
      add(attr.dtype);
    } else if (attr.kind != TP_NONE) {
      add(attr.i);
    }
  }
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    add(call.inputs[i] != nullptr);
    if (call.inputs[i] == nullptr) continue;
    add(WantedDtype(call, i));
    add_list(call.input(i).dims());
  }
  return key;
}

StatusOr<std::shared_ptr<const Piece>> Compile(const Context& context,
                                               const Call& call) {
  auto piece = std::make_shared<Piece>(*call.device);
  std::vector<int32_t> inputs(call.inputs.size(), TP_NO_VALUE);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (call.inputs[i] == nullptr) continue;
    inputs[i] =
        piece->AddArgument(WantedDtype(call, i), call.input(i).dims(), nullptr);
  }
  const int32_t first = piece->AddValue(call.dtype, call.shape);
  piece->AddResult(first, call.varies, TP_NO_VALUE);
  for (const Result& result : call.more) {
    piece->AddResult(piece->AddValue(result.dtype, result.shape), call.varies,
                     TP_NO_VALUE);
  }
  piece->AddNode(*call.op, std::move(inputs), Attrs(call.attrs), first,
                 call.op->name);
  TP_RETURN_IF_ERROR(piece->Compile(context));
  return piece;
}

// Null if the device declined to compile it.
StatusOr<std::shared_ptr<const Piece>> Cached(const Context& context,
                                              const Call& call) {
  auto& cache = call.device->programs();
  const std::string key = KeyOf(call);
  {
    const auto lock = Lock(Table::kRecords);
    if (const auto* found = cache.Find(key)) return *found;
  }
  TP_RETURN_IF_ERROR(Supports(call));
  auto piece = Compile(context, call);
  if (IsDeclined(piece.status())) piece = nullptr;
  TP_RETURN_IF_ERROR(piece.status());
  std::shared_ptr<const Piece> evicted;  // Released once the lock is.
  const auto lock = Lock(Table::kRecords);
  evicted = cache.Insert(key, *piece);
  return piece;
}

// The caller names the op, which the device's message does already.
Status WithoutOrigin(const Call& call, const Status& status) {
  const std::string message(
      absl::StripPrefix(status.message(), std::string(call.op->name) + ": "));
  return Fail(static_cast<TpCode>(status.raw_code()), "{}", message);
}

}  // namespace

StatusOr<TensorRef> RunAsProgram(const Context& context, Call& call,
                                 Temporaries& temporaries) {
  if (context.rehearsing) {
    TP_RETURN_IF_ERROR(Supports(call));
    TP_RETURN_IF_ERROR(ConvertInputs(context, call, temporaries));
    for (Result& result : call.more) {
      result.tensor = Tensor::Slot(*call.device, result.dtype, result.shape);
    }
    return Tensor::Slot(*call.device, call.dtype, call.shape);
  }
  const auto piece = Cached(context, call);
  if (!piece.ok()) return WithoutOrigin(call, piece.status());
  if (*piece == nullptr) return Declined();

  TP_RETURN_IF_ERROR(ConvertInputs(context, call, temporaries));
  absl::InlinedVector<const TpTensor*, 4> args;
  for (const TpTensor* input : call.inputs) {
    if (input != nullptr) args.push_back(input);
  }
  absl::InlinedVector<TensorRef, 4> results(call.op->num_results);
  const Status status = (*piece)->Run(context, args, results);
  if (!status.ok()) return WithoutOrigin(call, status);
  for (size_t i = 1; i < results.size(); ++i) {
    call.more[i - 1].tensor = std::move(results[i]);
  }
  return std::move(results[0]);
}

}  // namespace tensorplug
