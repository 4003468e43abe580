// A PJRT library that stands in for libtpu and for XLA's CUDA library. It
// aborts where a real one may misbehave.
//
// As a TPU it stores buffers, and every run fails late. As a GPU it behaves as
// XLA's client does, on the streams of streams.h: a run copies its first
// argument, freed memory is reused in the order of the compute stream alone,
// and a view is given back without waiting for its readers.
//
// DOUBLE_PLATFORM  what it claims to be; "tpu" by default
// DOUBLE_MINOR     its version of the API
// DOUBLE_FAULT     "busy", "slow", "short", "refuses", "loses", "views",
//                  "cudnn", or "halts", with which runs on the second GPU fail
//                  late
// DOUBLE_LOG       a file to which it adds what it was asked

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <type_traits>
#include <vector>

#include "plugins/tpu/client/pjrt_api.h"
#include "plugins/tpu/lowering/dtypes.h"
#include "tests/plugins/tpu/double/streams.h"

namespace tp::pjrt {

// The objects that a client must destroy.
int live = 0;
struct Counted {
  Counted() { ++live; }
  ~Counted() { --live; }
};

struct Error : Counted {
  Error(int code, const char* message) : code(code), message(message) {}
  int code;
  std::string_view message;
};
struct Event : Counted {
  explicit Event(std::shared_ptr<Signal> done, bool fails = false)
      : done(std::move(done)), fails(fails) {}
  std::shared_ptr<Signal> done;
  bool fails;
};
struct DeviceDescription {
  int id;
};
struct Memory {};
struct Device : DeviceDescription, Memory {};
struct Buffer : Counted {
  std::span<char> bytes;
  std::shared_ptr<Signal> ready;
  size_t rank = 0;
  bool failed = false;
  bool deleted = false;
  int pins = 0;
  Client_CreateViewOfDeviceBuffer view{};
};
struct LoadedExecutable : Counted {};

namespace {

constexpr int kUnimplemented = 12, kInternal = 13, kUnavailable = 14;
constexpr int kExhausted = 8;

Device chips[] = {{{10}}, {{11}}};
Device* const chip_list[] = {&chips[0], &chips[1]};
int64_t bytes_in_use = 0;
bool initialized = false;

std::string_view Setting(const char* name, const char* otherwise = "") {
  const char* value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}
std::string_view Platform() { return Setting("DOUBLE_PLATFORM", "tpu"); }
bool Has(std::string_view fault) { return Setting("DOUBLE_FAULT") == fault; }

void Log(const auto&... parts) {
  std::ofstream log(std::string(Setting("DOUBLE_LOG")), std::ios::app);
  (log << ... << parts) << '\n';
}

void Insist(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "the client broke a rule: %s\n", rule);
  std::abort();
}

void Give(std::string_view text, const char*& data, size_t& size) {
  data = text.data();
  size = text.size();
}

struct Table : Api {
  // Serves a function with a `Body` that returns an error or nothing.
  template <typename Function, typename Body>
  void Serve(Body) {
    functions[Function::kSlot.index] = [](void* given) -> Error* {
      const std::lock_guard lock(GlobalLock());
      auto& framed = *static_cast<Framed<Function>*>(given);
      Insist(framed.struct_size >= 256, "a struct fits the newest layout");
      Insist(initialized != std::is_same_v<Function, Plugin_Initialize>,
             "Plugin_Initialize is called first, and once");
      if constexpr (std::is_void_v<decltype(Body()(framed.fields))>) {
        Body()(framed.fields);
        return nullptr;
      } else {
        return Body()(framed.fields);
      }
    };
  }

  Error* (*functions[128])(void*);
};

#define SERVE(Function, ...) table.Serve<Function>([](Function & a) __VA_ARGS__)

Error* FailureOf(bool fails) {
  return fails ? new Error(kInternal, "the core halted") : nullptr;
}

void LogOption(const NamedValue& option) {
  const std::string_view name(option.name, option.name_size);
  if (option.type != NamedValue_kInt64List) {
    return Log("option ", name, " of type ", option.type);
  }
  std::string items;
  for (const int64_t item :
       std::span(option.int64_array_value, option.value_size)) {
    items.append(" ").append(std::to_string(item));
  }
  Log("option ", name, " lists", items);
}

void ServeClient(Table& table) {
  SERVE(Error_Destroy, { delete a.error; });
  SERVE(Error_Message, { Give(a.error->message, a.message, a.message_size); });
  SERVE(Error_GetCode, { a.code = a.error->code; });
  SERVE(Event_Destroy, { delete a.event; });
  SERVE(Event_IsReady, { a.is_ready = a.event->done->is_set; });
  SERVE(Event_Await, {
    WaitFor(*a.event->done);
    return FailureOf(a.event->fails);
  });
  SERVE(Event_OnReady, {
    const auto tell = [a, fails = a.event->fails] {
      a.callback(FailureOf(fails), a.user_arg);
    };
    a.event->done->is_set ? tell() : a.event->done->callbacks.push_back(tell);
  });
  table.Serve<Plugin_Initialize>([](Plugin_Initialize&) {
    initialized = true;
    Log("initialized, TPU_SKIP_MDS_QUERY=", Setting("TPU_SKIP_MDS_QUERY"));
    return Has("busy") ? new Error(kUnavailable, "already in use") : nullptr;
  });
  SERVE(Client_Create, {
    Log("client");
    std::for_each_n(a.create_options, a.num_options, LogOption);
    if (Has("slow")) std::this_thread::sleep_for(std::chrono::seconds(6));
    if (Setting("TPU_VISIBLE_CHIPS").empty()) return;
    Log("chips ", Setting("TPU_VISIBLE_CHIPS"), " in ",
        Setting("TPU_CHIPS_PER_PROCESS_BOUNDS"), " of ",
        Setting("TPU_PROCESS_BOUNDS"));
  });
  SERVE(Client_PlatformName,
        { Give(Platform(), a.platform_name, a.platform_name_size); });
  SERVE(Client_PlatformVersion,
        { Give("1", a.platform_version, a.platform_version_size); });
  SERVE(Client_AddressableDevices, {
    a.addressable_devices = chip_list;
    a.num_addressable_devices = std::size(chip_list);
  });
  SERVE(Device_GetDescription, { a.device_description = a.device; });
  SERVE(Device_DefaultMemory, { a.memory = a.device; });
  SERVE(Device_LocalHardwareId, { a.local_hardware_id = a.device - chips; });
  SERVE(DeviceDescription_Id, { a.id = a.device_description->id; });
  SERVE(DeviceDescription_Kind,
        { Give("a double", a.device_kind, a.device_kind_size); });
  SERVE(Device_MemoryStats, {
    a.bytes_in_use = bytes_in_use;
    a.bytes_limit = 1 << 20;
    a.bytes_limit_is_set = true;
  });
}

// The memory is never really freed, so that a late reader gets wrong values
// rather than a crash.
Buffer* Allocate(size_t size, size_t rank) {
  auto* buffer = new Buffer;
  buffer->bytes = {new (std::align_val_t(256)) char[size](), size};
  buffer->rank = rank;
  bytes_in_use += std::ssize(buffer->bytes);
  return buffer;
}

// Queues a copy, which starts once all of `inputs` are ready.
Buffer* CopyOfFirst(std::span<Buffer* const> inputs, intptr_t stream) {
  const Buffer& source = *inputs[0];
  Buffer* copy = Allocate(source.bytes.size(), source.rank);
  Signals after;
  for (const Buffer* input : inputs) {
    after.push_back(input->ready);
    copy->failed |= input->failed;
  }
  copy->ready = Enqueue(stream, after, [from = source.bytes, to = copy->bytes] {
    std::ranges::copy(from, to.begin());
  });
  return copy;
}

size_t BytesOf(int type, const int64_t* dims, size_t rank) {
  size_t size =
      std::ranges::find(tpu::kDtypes, type, &tpu::Dtype::pjrt)->ours.bits / 8;
  for (size_t i = 0; i < rank; ++i) size *= dims[i];
  return size;
}

Error* CreateView(Client_CreateViewOfDeviceBuffer& a) {
  if (Has("views")) {
    a.on_delete_callback(nullptr, a.on_delete_callback_arg);
    return new Error(kInternal, "no view today");
  }
  Insist(a.stream == kImportStream, "a view is made on the stream for imports");
  a.buffer = new Buffer;
  a.buffer->bytes = {static_cast<char*>(a.device_buffer_ptr),
                     BytesOf(a.element_type, a.dims, a.num_dims)};
  a.buffer->ready = Enqueue(a.stream);
  a.buffer->view = a;
  return nullptr;
}

void ServeBuffers(Table& table) {
  SERVE(Client_BufferFromHostBuffer, {
    a.buffer = Allocate(BytesOf(a.type, a.dims, a.num_dims), a.num_dims);
    std::memcpy(a.buffer->bytes.data(), a.data, a.buffer->bytes.size());
    a.buffer->ready = std::make_shared<Signal>(Signal{true});
    a.done_with_host_buffer = new Event(a.buffer->ready);
  });
  SERVE(Client_CreateViewOfDeviceBuffer, { return CreateView(a); });
  SERVE(Buffer_CopyToMemory, {
    Log("copy to chip ", static_cast<Device*>(a.dst_memory)->id);
    a.dst_buffer = CopyOfFirst({&a.buffer, 1}, kCopyStream);
  });
  SERVE(Buffer_ToHostBuffer, {
    for (size_t i = 0; a.src->rank > 1 && i < a.src->rank; ++i) {
      Insist(a.host_layout != nullptr &&
                 a.host_layout->fields.tiled.minor_to_major[i] ==
                     static_cast<int64_t>(a.src->rank - 1 - i),
             "a download asks for row-major order");
    }
    const auto copy = [a, from = a.src->bytes] {
      std::memcpy(a.dst, from.data(), std::min(a.dst_size, from.size()));
    };
    a.event =
        new Event(Enqueue(kCopyStream, {a.src->ready}, copy), a.src->failed);
  });
  SERVE(Buffer_Destroy, {
    Insist(a.buffer->pins == 0, "external references are given back");
    const Client_CreateViewOfDeviceBuffer& view = a.buffer->view;
    if (view.on_delete_callback != nullptr) {
      view.on_delete_callback(nullptr, view.on_delete_callback_arg);
    } else {
      bytes_in_use -= std::ssize(a.buffer->bytes);
      Enqueue(kComputeStream, {},
              [bytes = a.buffer->bytes] { std::ranges::fill(bytes, -1); });
    }
    delete a.buffer;
  });
  SERVE(Buffer_IsDeleted, { a.is_deleted = a.buffer->deleted; });
  SERVE(Buffer_ReadyEvent,
        { a.event = new Event(a.buffer->ready, a.buffer->failed); });
  SERVE(Buffer_IncreaseExternalReferenceCount, { ++a.buffer->pins; });
  SERVE(Buffer_DecreaseExternalReferenceCount, { --a.buffer->pins; });
  SERVE(Buffer_OpaqueDeviceMemoryDataPointer,
        { a.device_memory_ptr = a.buffer->bytes.data(); });
}

Error* CompileForClient(Client_Compile& a) {
  const std::string_view code(a.program->fields.code,
                              a.program->fields.code_size);
  const std::string_view options(a.compile_options, a.compile_options_size);
  Insist(!options.empty(), "there are compile options");
  Log(code);
  if (const size_t at = options.find("cuda_data_dir"); at != options.npos) {
    Log("toolkit ", options.substr(options.find('/', at)));
  }
  const auto has = [&](const char* text) {
    return code.find(text) != code.npos;
  };
  Insist(!(has("all_reduce") || has("reduce_scatter")) || !has("complex") ||
             !has("multiply"),
         "NCCL is not asked for a product of complex numbers");
  if (Has("cudnn") && has("__cudnn")) return new Error(kInternal, "no engine");
  if (Has("refuses")) return new Error(kUnimplemented, "not on this chip");
  a.executable = new LoadedExecutable;
  return nullptr;
}

// Programs have one result.
Error* Execute(LoadedExecutable_Execute& a) {
  for (size_t replica = 0; replica < a.num_devices; ++replica) {
    const std::span inputs(a.argument_lists[replica], a.num_args);
    if (Has("loses")) {
      for (Buffer* input : inputs) input->deleted = true;
      return new Error(kExhausted, "no memory is left");
    }
    Buffer* result = CopyOfFirst(inputs, kComputeStream);
    Insist(a.num_devices == 1 || !result->failed,
           "no replica waits for one whose input failed");
    result->failed |=
        Platform() != "cuda" || (Has("halts") && a.execute_device == &chips[1]);
    a.output_lists[replica][0] = result;
    a.device_complete_events[replica] =
        new Event(result->ready, result->failed);
  }
  return nullptr;
}

void ServePrograms(Table& table) {
  SERVE(Client_Compile, { return CompileForClient(a); });
  SERVE(LoadedExecutable_Destroy, { delete a.executable; });
  SERVE(LoadedExecutable_Execute, { return Execute(a); });
  SERVE(TopologyDescription_Create, {
    Log("topology ", std::string_view(a.topology_name, a.topology_name_size));
  });
  SERVE(TopologyDescription_PlatformName,
        { Give(Platform(), a.platform_name, a.platform_name_size); });
  SERVE(TopologyDescription_GetDeviceDescriptions, {
    static DeviceDescription* const descriptions[] = {&chips[0], &chips[1]};
    a.descriptions = descriptions;
    a.num_descriptions = std::size(descriptions);
  });
  SERVE(Compile, { a.executable = reinterpret_cast<Executable*>(&chips); });
  SERVE(Executable_GetCompiledMemoryStats, {
    a.argument_size_in_bytes = 4000;
    a.output_size_in_bytes = 700;
    a.alias_size_in_bytes = 400;
    a.temp_size_in_bytes = 20;
    a.generated_code_size_in_bytes = 1;
  });
}

const Extension_Base kGpu = {sizeof kGpu, Extension_Type_Gpu_Custom_Call};
const Stream_Extension kStreams = {
    {sizeof kStreams, Extension_Type_Stream, &kGpu},
    [](Get_Stream_For_External_Ready_Events_Args* a) -> Error* {
      a->stream = kImportStream;
      return nullptr;
    },
    [](Wait_Until_Buffer_Ready_On_Stream_Args* a) -> Error* {
      const std::lock_guard lock(GlobalLock());
      Enqueue(a->stream, {a->buffer->ready});
      return nullptr;
    }};

[[gnu::constructor]] void Loaded() { Log("loaded"); }

}  // namespace

extern "C" int DoubleLiveObjects() { return live; }

extern "C" const Api* GetPjrtApi() {
  static Table table;
  table.struct_size =
      Has("short") ? sizeof(Api) + 11 * sizeof(void*) : sizeof table;
  table.extension_start = Platform() == "cuda" ? &kStreams.base : nullptr;
  table.pjrt_api_version.minor_version =
      std::stoi(std::string(Setting("DOUBLE_MINOR", "115")));
  ServeClient(table);
  ServeBuffers(table);
  ServePrograms(table);
  return &table;
}

}  // namespace tp::pjrt
