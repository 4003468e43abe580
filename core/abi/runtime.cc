// The table of C functions, and those for devices, tensors and ops.

#include "tensorplug/runtime.h"

#include <exception>

#include "core/abi/guard.h"
#include "core/base/growable.h"
#include "core/base/profile.h"
#include "core/device/registry.h"
#include "core/device/search.h"
#include "core/dispatch/collective.h"
#include "core/dispatch/dispatch.h"
#include "core/dispatch/fallback.h"
#include "core/movement/dlpack.h"
#include "core/movement/print.h"
#include "core/movement/transfer.h"
#include "core/ops/registered.h"
#include "core/program/trace.h"
#include "core/record/actions.h"
#include "core/record/record.h"
#include "core/tensor/scalar.h"

namespace tensorplug {
namespace {

// For a function that looks something up.
template <typename Body>
auto OrNull(Body body) noexcept -> decltype(body()) {
  try {
    return body();
  } catch (const std::exception&) {
    return nullptr;
  }
}

constexpr Context::Recorded kRecorded;

// Null if the call is not being traced.
Trace* TraceOf(const TpContext* given) {
  if (Context::FirstRecording(given) == nullptr) return nullptr;
  return Recorders(Context(given, kRecorded)).trace();
}

Status CheckCopyMode(TpCopy copy) {
  if (static_cast<unsigned>(copy) <= TP_COPY_NEVER) return OkStatus();
  return Invalid("{} is not a TpCopy", static_cast<int>(copy));
}

Status LoadPluginFile(const char* path, const char** kind) {
  TP_REQUIRE(path);
  TP_ASSIGN_OR_RETURN(const Plugin* plugin, LoadPlugin(path));
  if (kind != nullptr) *kind = plugin->kind;
  return OkStatus();
}

Status AddDir(const char* path) {
  TP_REQUIRE(path);
  return AddPluginDir(path);
}

Status ListPlugins(void (*visit)(void*, const TpPluginInfo*), void* state) {
  TP_REQUIRE(visit);
  for (const PluginReport& report : SurveyPlugins()) {
    std::string error(report.num_devices.status().message());
    if (const auto path = report.path + ": "; error.starts_with(path)) {
      error.erase(0, path.size());
    }
    const TpPluginInfo info = {
        .struct_size = sizeof info,
        .kind = report.kind.c_str(),
        .path = report.path.c_str(),
        .error = report.num_devices.ok() ? nullptr : error.c_str(),
        .num_devices = report.num_devices.value_or(0),
        .min_components = report.min_components};
    visit(state, &info);
  }
  return OkStatus();
}

Status Open(const char* spec, TpDevice** device) {
  TP_REQUIRE(device);
  if (spec == nullptr) {
    TP_ASSIGN_OR_RETURN(Device * standard, DefaultDevice());
    *device = Ref<Device>(standard).release();
  } else {
    TP_ASSIGN_OR_RETURN(Ref<Device> opened, OpenDevice(spec));
    *device = opened.release();
  }
  return OkStatus();
}

Status Wait(const TpContext* given, TpDevice* device, const TpTensor* tensor) {
  if (tensor != nullptr) {
    if (tensor->device == nullptr) return OkStatus();
    TP_RETURN_IF_ERROR(Prefixed("wait", CheckNotTraced(*tensor)));
    device = tensor->device;
  }
  TP_ASSIGN_OR_RETURN(Device * home, OrDefault(device));
  const Context context(given);
  const Span span("wait", "wait", *home);
  const Status status = home->Call(&TpHooks::wait, &context, tensor);
  return IsDeclined(status) ? OkStatus() : About("wait", home, status);
}

Status Memory(TpDevice* device, TpMemory* memory) {
  TP_REQUIRE(memory);
  TP_ASSIGN_OR_RETURN(Device * home, OrDefault(device));
  TpMemory figures = {sizeof figures, -1, -1, -1};
  const Status status = home->Call(&TpHooks::memory, &figures);
  if (!status.ok() && !IsDeclined(status)) return About("memory", home, status);
  figures.struct_size = memory->struct_size;
  std::memcpy(memory, &figures, std::min(memory->struct_size, sizeof figures));
  return OkStatus();
}

Status PromoteDtypes(DLDataType a, DLDataType b, DLDataType* result) {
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
    TP_ASSIGN_OR_RETURN(TensorRef tensor,
                        Upload(Context(given), *home, dtype, dims, data));
    if (Trace* trace = TraceOf(given)) trace->AddOwn(*tensor);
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
  TP_RETURN_IF_ERROR(CheckCopyMode(copy));
  TP_ASSIGN_OR_RETURN(Device * target, OrDefault(device));
  auto moved = RecordTransfer(Context(given, kRecorded), *Tensor::From(tensor),
                              *target, copy);
  if (!moved.ok()) {
    const char* source =
        tensor->device != nullptr ? tensor->device->name : "the host";
    return Prefixed(fmt::format("transfer from {} to {}", source, target->name),
                    moved.status());
  }
  *result = moved->release();
  return OkStatus();
}

Status PrintTo(const TpContext* given, const TpTensor* tensor, TpPrint what,
               TpSink sink) {
  TP_REQUIRE(tensor);
  TP_REQUIRE(sink.write);
  Tensor& shown = *Tensor::From(tensor);
  const std::string text =
      !shown.traced() ? Print(Context(given), shown, what)
      : what != TP_PRINT_ALL
          ? "<traced>"
          : fmt::format("Tensor(<traced>, shape={}, dtype={}, device={})",
                        ShapeText(shown.dims()), DtypeName(shown.dtype),
                        shown.device->name);
  sink.write(sink.state, text.c_str());
  return OkStatus();
}

Status Register(const TpOpRow* row, const TpOp** op) {
  TP_REQUIRE(row);
  const StatusOr<const Op*> added = RegisterOp(KnownFields(row));
  if (added.ok() && op != nullptr) *op = *added;
  return Prefixed("op_register", added.status());
}

Status Run(const TpContext* given, const TpCall* request) {
  TP_REQUIRE(request);
  const TpCall asked = KnownFields(request);
  if (asked.op == nullptr) {
    return Invalid("run: the call has no op, or its struct_size is not set");
  }
  if (asked.num_inputs > 0) TP_REQUIRE(asked.inputs);
  if (asked.num_attrs > 0) TP_REQUIRE(asked.attrs);
  if (asked.results == nullptr || asked.num_results != asked.op->num_results) {
    return Invalid("{}: the call must have room for {} result{}",
                   asked.op->name, asked.op->num_results,
                   asked.op->num_results == 1 ? "" : "s");
  }
  const Context context(given, kRecorded);
  Call call(Op::From(asked.op));
  call.device = Device::From(asked.device);
  for (size_t i = 0; i < asked.num_inputs; ++i) {
    call.inputs.push_back(asked.inputs[i]);
  }
  for (size_t i = 0; i < asked.num_attrs; ++i) {
    call.attrs.push_back(asked.attrs[i]);
  }
  call.donated = asked.donated;
  StatusOr<TensorRef> result = Dispatch(context, call);
  if (!result.ok() && context.op == asked.op) return result.status();
  for (size_t i = 0; result.ok() && i < call.more.size(); ++i) {
    asked.results[i + 1] = call.more[i].tensor.release();
  }
  return Deliver(asked.op->name, call.device, std::move(result), asked.results);
}

Status ListFallbacks(void (*visit)(void*, const char*, const char*, int64_t),
                     void* state) {
  TP_REQUIRE(visit);
  for (const auto& [key, count] : CountedFallbacks()) {
    visit(state, key.first.c_str(), key.second.c_str(), count);
  }
  return OkStatus();
}

Status PackOn(const TpContext* given, TpDevice* device,
              const TpTensor* const* parts, size_t num_parts,
              TpTensor** result) {
  if (num_parts > 0) TP_REQUIRE(parts);
  TP_REQUIRE(result);
  TP_ASSIGN_OR_RETURN(Device * home, OrDefault(device));
  return Deliver(
      "pack", home,
      Act(Context(given, kRecorded), Action::kPack, *home, {parts, num_parts}),
      result);
}

Status UnpackInto(const TpContext* given, const TpTensor* tensor,
                  TpTensor** parts, size_t num_parts) {
  TP_ASSIGN_OR_RETURN(const Tensor* whole, OnDevice(tensor));
  auto found = Act(Context(given, kRecorded), Action::kUnpack, whole->home(),
                   {&tensor, 1});
  if (found.ok() && (parts == nullptr || num_parts != found->size())) {
    found = Invalid("the call must have room for {} parts", found->size());
  }
  return Deliver("unpack", whole->device, std::move(found), parts);
}

Status ShardOn(const TpContext* given, const TpTensor* tensor, TpDevice* device,
               int64_t axis, TpTensor** result) {
  TP_REQUIRE(result);
  TP_RETURN_IF_ERROR(OnDevice(tensor).status());
  TP_ASSIGN_OR_RETURN(Device * home, OrDefault(device));
  return Deliver(
      "shard", home,
      Act(Context(given, kRecorded), Action::kShard, *home, {&tensor, 1}, axis),
      result);
}

Status UnshardFrom(const TpContext* given, const TpTensor* tensor, int64_t axis,
                   TpTensor** result) {
  TP_REQUIRE(result);
  TP_ASSIGN_OR_RETURN(const Tensor* parts, OnDevice(tensor));
  return Deliver("unshard", parts->device,
                 Act(Context(given, kRecorded), Action::kUnshard, parts->home(),
                     {&tensor, 1}, axis),
                 result);
}

Status Collective(const TpContext* given, const TpCall* request, bool* done) {
  TP_REQUIRE(request);
  TP_REQUIRE(done);
  const TpCall asked = KnownFields(request);
  TP_REQUIRE(asked.op);
  TP_REQUIRE(asked.results);
  if (asked.num_attrs > 0) TP_REQUIRE(asked.attrs);
  TP_RETURN_IF_ERROR(OnDevices({asked.inputs, asked.num_inputs}).status());
  if (asked.num_inputs == 0 || asked.num_results != asked.num_inputs) {
    return Invalid("collective: it needs an input and a result on each device");
  }
  auto results = RunCollective(Context(given), asked);
  *done = results.ok();
  if (IsDeclined(results.status())) return OkStatus();
  return Deliver("collective", asked.inputs[0]->device, std::move(results),
                 asked.results);
}

Status OpenDlpack(DLDevice where, TpDevice** device) {
  TP_REQUIRE(device);
  return Deliver("from_dlpack", nullptr, DeviceFor(where), device);
}

Status FromDlpack(const TpContext* given, DLManagedTensorVersioned* managed,
                  TpDevice* device, TpCopy copy, TpTensor** result) {
  TP_REQUIRE(managed);
  dlpack::Managed owner(managed);
  TP_REQUIRE(result);
  TP_RETURN_IF_ERROR(CheckCopyMode(copy));
  const auto import = [&]() -> StatusOr<TensorRef> {
    const Context context(given);
    TP_ASSIGN_OR_RETURN(TensorRef tensor, Import(context, std::move(owner),
                                                 Device::From(device), copy));
    Trace* trace = TraceOf(given);
    if (trace == nullptr || copy == TP_COPY_NEVER) return tensor;
    // Its owner may refill the array before the program has run.
    if (tensor->is_foreign()) {
      TP_ASSIGN_OR_RETURN(tensor, Duplicate(context, *tensor));
    }
    if (tensor->CanDonate()) trace->AddOwn(*tensor);
    return tensor;
  };
  return Deliver("from_dlpack", device, import(), result);
}

Status FromLegacyDlpack(const TpContext* given, DLManagedTensor* managed,
                        TpDevice* device, TpCopy copy, TpTensor** result) {
  TP_REQUIRE(managed);
  return FromDlpack(given, FromLegacy(dlpack::Legacy(managed)).release(),
                    device, copy, result);
}

template <typename Struct>
Status ToDlpack(const TpContext* given, const TpTensor* tensor,
                const TpExport* how, Struct** result) {
  constexpr bool kLegacy = std::is_same_v<Struct, DLManagedTensor>;
  TP_REQUIRE(result);
  TP_ASSIGN_OR_RETURN(Tensor * source, OnDevice(tensor));
  TP_RETURN_IF_ERROR(Prefixed("to_dlpack", CheckNotTraced(*source)));
  const TpExport options = KnownFields(how);
  TP_RETURN_IF_ERROR(CheckCopyMode(options.copy));
  auto managed = Export(Context(given), *source, options, kLegacy);
  if (!managed.ok())
    return About("to_dlpack", source->device, managed.status());
  if constexpr (kLegacy) {
    *result = ToLegacy(*std::move(managed)).release();
  } else {
    *result = managed->release();
  }
  return OkStatus();
}

Status StopProfileInto(TpSink sink) {
  TP_ASSIGN_OR_RETURN(const std::string json, StopProfile());
  if (sink.write != nullptr) sink.write(sink.state, json.c_str());
  return OkStatus();
}

constexpr TpRuntime kBasics = {
    .struct_size = sizeof(TpRuntime),
    .abi_version = TP_ABI_VERSION,
    .error_new = NewError,
    .error_free = FreeError,
    .warning_redirect = SetWarningSink,
    .plugin_load = Guarded<LoadPluginFile>,
    .plugin_add_dir = Guarded<AddDir>,
    .plugin_list = Guarded<ListPlugins>,
    .device_open = Guarded<Open>,
    .device_retain =
        [](TpDevice* device) {
          if (device != nullptr) Device::From(device)->Retain();
        },
    .device_release =
        [](TpDevice* device) {
          if (device != nullptr) Device::From(device)->Release();
        },
    .wait = Guarded<Wait>,
    .device_memory = Guarded<Memory>,
    .dtype_name = DtypeName,
    .dtype_at = DtypeAt,
    .dtype_promote = Guarded<PromoteDtypes>,
    .from_host = Guarded<FromHost>,
    .to_host = Guarded<ToHost>,
    .scalar = Guarded<Scalar>,
    .transfer = Guarded<TransferTo>,
    .retain = [](const TpTensor* tensor) -> TpTensor* {
      return TensorRef(Tensor::From(tensor)).release();
    },
    .release =
        [](const TpTensor* tensor) {
          if (tensor != nullptr) Tensor::From(tensor)->Release();
        },
    .print = Guarded<PrintTo>,
    .op_find = [](const char* name) -> const TpOp* {
      return OrNull([&] { return FindOp(name != nullptr ? name : ""); });
    },
    .op_at = [](size_t index) -> const TpOp* {
      return OrNull([&] { return OpAt(index); });
    },
    .op_sample =
        [](const TpOp* op, size_t index) {
          return OrNull([&] {
            return op != nullptr ? OpSample(Op::From(op), index) : nullptr;
          });
        },
    .op_register = Guarded<Register>,
    .run = Guarded<Run>,
    .fallback_list = Guarded<ListFallbacks>,
    .pack = Guarded<PackOn>,
    .unpack = Guarded<UnpackInto>,
    .shard = Guarded<ShardOn>,
    .unshard = Guarded<UnshardFrom>,
    .collective = Guarded<Collective>,
    .device_open_dlpack = Guarded<OpenDlpack>,
    .from_dlpack = Guarded<FromDlpack>,
    .from_dlpack_legacy = Guarded<FromLegacyDlpack>,
    .to_dlpack = Guarded<ToDlpack<DLManagedTensorVersioned>>,
    .to_dlpack_legacy = Guarded<ToDlpack<DLManagedTensor>>,
    .profile_start = Guarded<StartProfile>,
    .profile_stop = Guarded<StopProfileInto>,
};

}  // namespace
}  // namespace tensorplug

const TpRuntime* tp_runtime(uint32_t abi_version) {
  const bool served = abi_version >> 16 == TP_ABI_VERSION >> 16 &&
                      abi_version <= TP_ABI_VERSION;
  static const TpRuntime runtime = [] {
    TpRuntime table = tensorplug::kBasics;
    tensorplug::AddProgramFunctions(table);
    tensorplug::AddGradientFunctions(table);
    return table;
  }();
  return served ? &runtime : nullptr;
}
