// The C functions that make, move and show tensors.

#include <string>

#include "core/abi/noted.h"
#include "core/device/registry.h"
#include "core/execute/indirect.h"
#include "core/execute/mirror.h"
#include "core/execute/print.h"
#include "core/execute/transfer.h"
#include "core/record/recorders.h"

namespace tensorplug {
namespace {

Status DtypePromote(DLDataType a, DLDataType b, DLDataType* result) {
  TP_REQUIRE(result);
  TP_RETURN_IF_ERROR(CheckDtype(a));
  TP_RETURN_IF_ERROR(CheckDtype(b));
  TP_ASSIGN_OR_RETURN(*result, Promote(a, b));
  return OkStatus();
}

Status FromHost(const TpContext* given, TpDevice* device, DLDataType dtype,
                TpInts shape, const void* data, TpTensor** result) {
  TP_REQUIRE(result);
  if (shape.size > 0) TP_REQUIRE(shape.data);
  TP_ASSIGN_OR_RETURN(Device * home, OrDefault(device));
  const auto upload = [&]() -> StatusOr<TensorRef> {
    const Ints dims(shape.data, shape.size);
    TP_RETURN_IF_ERROR(CheckDtype(dtype));
    TP_RETURN_IF_ERROR(CheckSize(dims, dtype));
    TP_RETURN_IF_ERROR(CheckDims(dims));
    if (!Contains(dims, 0)) TP_REQUIRE(data);
    Context context(given, kRecorded);
    Tracer* tracer = TakeTracer(context);
    TP_ASSIGN_OR_RETURN(TensorRef tensor,
                        Upload(context, *home, dtype, dims, data));
    if (tracer != nullptr) tracer->AddOwn(*tensor);
    return tensor;
  };
  return Deliver("from_host", home, upload(), result);
}

Status ToHost(const TpContext* given, const TpTensor* tensor, void* data,
              size_t size) {
  TP_ASSIGN_OR_RETURN(const Tensor* source, OnDevice(tensor));
  const auto download = [&] {
    TP_RETURN_IF_ERROR(CheckNotTraced(*source));
    TP_RETURN_IF_ERROR(CheckOneShape(*source));
    if (size != tp_num_bytes(source)) {
      return Invalid("the tensor has {} bytes, not {}", tp_num_bytes(source),
                     size);
    }
    if (size > 0) TP_REQUIRE(data);
    return Download(Context(given), *source, data);
  };
  return About("to_host", source->device, download());
}

Status Scalar(DLDataType dtype, const void* value, TpTensor** result) {
  TP_REQUIRE(value);
  TP_REQUIRE(result);
  return Deliver("scalar", nullptr, MakeScalar(dtype, value), result);
}

Status TransferTo(const TpContext* given, const TpTensor* tensor,
                  TpDevice* device, TpCopy copy, TpTensor** result) {
  TP_REQUIRE(tensor);
  TP_REQUIRE(result);
  TP_RETURN_IF_ERROR(CheckEnum("TpCopy", copy, TP_COPY_NEVER));
  TP_ASSIGN_OR_RETURN(Device * target, OrDefault(device));
  auto moved = RecordTransfer(Context(given, kRecorded), *Tensor::From(tensor),
                              *target, copy);
  if (moved.ok()) return HandOver(*std::move(moved), result);
  const char* source = tensor->device ? tensor->device->name : "the host";
  return Prefixed(fmt::format("transfer from {} to {}", source, target->name),
                  moved.status());
}

Status PrintTo(const TpContext* given, const TpTensor* tensor, TpPrint what,
               TpSink sink) {
  TP_REQUIRE(tensor);
  TP_REQUIRE(sink.write);
  TP_RETURN_IF_ERROR(CheckEnum("TpPrint", what, TP_PRINT_VALUES));
  const std::string text = Print(Context(given), *Tensor::From(tensor), what);
  sink.write(sink.state, text.c_str());
  return OkStatus();
}

Status PackOn(const TpContext* given, TpDevice* device,
              const TpTensor* const* parts, size_t num_parts,
              TpTensor** result) {
  if (num_parts > 0) TP_REQUIRE(parts);
  TP_REQUIRE(result);
  TP_ASSIGN_OR_RETURN(Device * home, OrDefault(device));
  auto packed =
      RunInternal(given, BuiltIn<"pack">(), *home, {parts, num_parts});
  return Deliver("pack", home, std::move(packed), result);
}

Status UnpackInto(const TpContext* given, const TpTensor* tensor,
                  TpTensor** parts, size_t num_parts) {
  TP_ASSIGN_OR_RETURN(const Tensor* whole, OnDevice(tensor));
  auto found =
      RunInternal(given, BuiltIn<"unpack">(), whole->home(), {&tensor, 1});
  if (found.ok() && (parts == nullptr || num_parts != found->size())) {
    found = Invalid("the call must have room for {} parts", found->size());
  }
  return Deliver("unpack", whole->device, std::move(found), parts);
}

// For `shard` and `unshard`, which on a plain device at most move the tensor.
// The first of `attrs` is the axis.
template <OpName Name>
Status AlongAxis(const TpContext* given, const TpTensor* tensor,
                 TpDevice* device, std::initializer_list<tp::Attr> attrs,
                 TpTensor** result) {
  TP_REQUIRE(result);
  TP_ASSIGN_OR_RETURN(Tensor * x, OnDevice(tensor));
  TP_ASSIGN_OR_RETURN(Device * home, OrDefault(device));
  const Context context(given, kRecorded);
  const auto move = [&]() -> StatusOr<TensorRef> {
    TP_RETURN_IF_ERROR(NormalizeAxis(attrs.begin()->i, x->rank).status());
    // A sharded tensor is already whole, so it only moves.
    if (&BuiltIn<Name>() == &BuiltIn<"unshard">() && home->shards()) {
      return RecordTransfer(context, *x, home->first_leaf());
    }
    return home->has_parts() ? Apply<Name>(context, *home, {x}, attrs)
                             : RecordTransfer(context, *x, *home);
  };
  return Deliver(Name.text, home, move(), result);
}

Status ShardOnto(const TpContext* given, const TpTensor* tensor,
                 TpDevice* device, int64_t axis, TpTensor** result) {
  return AlongAxis<"shard">(given, tensor, device, {axis}, result);
}

Status ShardOntoLevel(const TpContext* given, const TpTensor* tensor,
                      TpDevice* device, int64_t axis, int64_t level,
                      TpTensor** result) {
  return AlongAxis<"shard">(given, tensor, device, {axis, level}, result);
}

Status UnshardFrom(const TpContext* given, const TpTensor* tensor, int64_t axis,
                   TpTensor** result) {
  TP_REQUIRE(tensor);
  return AlongAxis<"unshard">(given, tensor, tensor->device, {axis}, result);
}

Status MutableOf(const TpContext* given, const TpTensor* tensor,
                 TpTensor** result) {
  TP_REQUIRE(result);
  TP_ASSIGN_OR_RETURN(Tensor * x, OnDevice(tensor));
  return Deliver("make_mutable", x->device,
                 MakeMutable(Context(given, kRecorded), *x), result);
}

Status PromiseConstant(const TpTensor* tensor, TpTensor** result) {
  TP_REQUIRE(result);
  TP_ASSIGN_OR_RETURN(Tensor * x, OnDevice(tensor));
  const auto promise = [&]() -> StatusOr<TensorRef> {
    TP_RETURN_IF_ERROR(CheckNotTraced(*x));
    const Context context(static_cast<const TpContext*>(nullptr));
    TP_ASSIGN_OR_RETURN(const TensorRef value, Resolve(context, *x));
    TensorRef alias = value->Alias(TP_TENSOR_READ_ONLY);
    if (value->storage().is_foreign()) value->PromiseConstant();
    return alias;
  };
  return Deliver("promise_constant", x->device, promise(), result);
}

Status MirrorOf(const TpContext* given, const TpTensor* tensor,
                TpTensor** result) {
  TP_REQUIRE(result);
  TP_ASSIGN_OR_RETURN(Tensor * x, OnDevice(tensor));
  TP_RETURN_IF_ERROR(About("to_host", x->device, CheckNotTraced(*x)));
  return Deliver("to_host", x->device, MakeMirror(Context(given), *x), result);
}

uint64_t StampOf(const TpTensor* tensor) {
  if (tensor == nullptr || tensor->device == nullptr ||
      Tensor::From(tensor)->traced() || IsMirrored(*Tensor::From(tensor))) {
    return 0;
  }
  return ValueBehind(*Tensor::From(tensor))->stamp();
}

}  // namespace

void AddTensorFunctions(TpRuntime& table) {
  table.dtype_name = DtypeName;
  table.dtype_at = DtypeAt;
  table.dtype_promote = Guarded<DtypePromote>;
  table.from_host = NotedOnDevice<FromHost>;
  table.to_host = Noted<ToHost, const TpTensor*>;
  table.scalar = Guarded<Scalar>;
  table.transfer = NotedOnDevice<TransferTo>;
  table.retain = [](const TpTensor* tensor) -> TpTensor* {
    return TensorRef(Tensor::From(tensor)).release();
  };
  table.release = [](const TpTensor* tensor) {
    if (tensor != nullptr) Tensor::From(tensor)->Release();
  };
  table.print = Guarded<PrintTo>;
  table.pack = NotedOnDevice<PackOn>;
  table.unpack = Noted<UnpackInto, const TpTensor*>;
  table.shard = NotedOnDevice<ShardOnto>;
  table.shard_level = NotedOnDevice<ShardOntoLevel>;
  table.unshard = Noted<UnshardFrom, const TpTensor*>;
  table.make_mutable = Noted<MutableOf, const TpTensor*>;
  table.promise_constant = Guarded<PromiseConstant>;
  table.mirror = Noted<MirrorOf, const TpTensor*>;
  table.stamp = StampOf;
}

}  // namespace tensorplug
