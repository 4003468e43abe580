// A PJRT library that stands in for libtpu and for XLA's CUDA library. It
// stores buffers, computes nothing, and aborts where a real one may misbehave.
//
// DOUBLE_PLATFORM  what it claims to be; "tpu" by default
// DOUBLE_MINOR     its version of the API
// DOUBLE_FAULT     "busy", "short", "refuses" or "loses"
// DOUBLE_LOG       a file to which it adds what it was asked

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "plugins/tpu/pjrt_api.h"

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
  explicit Event(bool fails = false) : fails(fails) {}
  bool fails;
};
struct DeviceDescription {
  int id;
};
struct Memory {};
struct Device : DeviceDescription, Memory {};
struct Buffer : Counted {
  std::vector<char> bytes;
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
constexpr intptr_t kStream = 7;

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

void ServeClient(Table& table) {
  SERVE(Error_Destroy, { delete a.error; });
  SERVE(Error_Message, { Give(a.error->message, a.message, a.message_size); });
  SERVE(Error_GetCode, { a.code = a.error->code; });
  SERVE(Event_Destroy, { delete a.event; });
  SERVE(Event_IsReady, { a.is_ready = true; });
  SERVE(Event_Await, {
    return a.event->fails ? new Error(kInternal, "the core halted") : nullptr;
  });
  table.Serve<Plugin_Initialize>([](Plugin_Initialize&) {
    initialized = true;
    Log("initialized, TPU_SKIP_MDS_QUERY=", Setting("TPU_SKIP_MDS_QUERY"));
    return Has("busy") ? new Error(kUnavailable, "already in use") : nullptr;
  });
  SERVE(Client_Create, {
    Log("client");
    for (size_t i = 0; i < a.num_options; ++i) {
      const NamedValue& option = a.create_options[i];
      Log("option ", std::string_view(option.name, option.name_size),
          " of type ", option.type);
    }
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
  SERVE(Device_LocalHardwareId, { a.local_hardware_id = a.device->id; });
  SERVE(DeviceDescription_Id, { a.id = a.device_description->id; });
  SERVE(DeviceDescription_Kind,
        { Give("a double", a.device_kind, a.device_kind_size); });
  SERVE(Device_MemoryStats, {
    a.bytes_in_use = bytes_in_use;
    a.bytes_limit = 1 << 20;
    a.bytes_limit_is_set = true;
  });
}

Buffer* Holding(const void* data, size_t size, size_t rank) {
  auto* buffer = new Buffer;
  buffer->bytes.assign(static_cast<const char*>(data),
                       static_cast<const char*>(data) + size);
  buffer->rank = rank;
  bytes_in_use += std::ssize(buffer->bytes);
  return buffer;
}

// Every element has four bytes.
void ServeBuffers(Table& table) {
  SERVE(Client_BufferFromHostBuffer, {
    size_t size = 4;
    for (size_t i = 0; i < a.num_dims; ++i) size *= a.dims[i];
    a.buffer = Holding(a.data, size, a.num_dims);
    a.done_with_host_buffer = new Event;
  });
  SERVE(Client_CreateViewOfDeviceBuffer, {
    Log("view, ready on stream ", a.stream);
    a.buffer = new Buffer;
    a.buffer->view = a;
  });
  SERVE(Buffer_CopyToMemory, {
    Log("copy to chip ", static_cast<Device*>(a.dst_memory)->id);
    const std::vector<char>& bytes = a.buffer->bytes;
    a.dst_buffer = Holding(bytes.data(), bytes.size(), a.buffer->rank);
  });
  SERVE(Buffer_ToHostBuffer, {
    for (size_t i = 0; a.src->rank > 1 && i < a.src->rank; ++i) {
      Insist(a.host_layout != nullptr &&
                 a.host_layout->fields.tiled.minor_to_major[i] ==
                     static_cast<int64_t>(a.src->rank - 1 - i),
             "a download asks for row-major order");
    }
    a.event = new Event(a.src->failed);
    if (!a.src->failed) std::memcpy(a.dst, a.src->bytes.data(), a.dst_size);
  });
  SERVE(Buffer_Destroy, {
    Insist(a.buffer->pins == 0, "external references are given back");
    const Client_CreateViewOfDeviceBuffer& view = a.buffer->view;
    if (view.on_delete_callback != nullptr) {
      view.on_delete_callback(nullptr, view.on_delete_callback_arg);
    }
    bytes_in_use -= std::ssize(a.buffer->bytes);
    delete a.buffer;
  });
  SERVE(Buffer_IsDeleted, { a.is_deleted = a.buffer->deleted; });
  SERVE(Buffer_ReadyEvent, { a.event = new Event(a.buffer->failed); });
  SERVE(Buffer_IncreaseExternalReferenceCount, { ++a.buffer->pins; });
  SERVE(Buffer_DecreaseExternalReferenceCount, { --a.buffer->pins; });
  SERVE(Buffer_OpaqueDeviceMemoryDataPointer,
        { a.device_memory_ptr = a.buffer->bytes.data(); });
}

// Programs have one result. A run is accepted, and fails later.
void ServePrograms(Table& table) {
  SERVE(
      Client_Compile, ->Error * {
        Insist(a.compile_options_size > 0, "there are compile options");
        Log(std::string_view(a.program->fields.code,
                             a.program->fields.code_size));
        if (Has("refuses"))
          return new Error(kUnimplemented, "not on this chip");
        a.executable = new LoadedExecutable;
        return nullptr;
      });
  SERVE(LoadedExecutable_Destroy, { delete a.executable; });
  SERVE(
      LoadedExecutable_Execute, ->Error * {
        if (Has("loses")) {
          for (size_t i = 0; i < a.num_args; ++i) {
            a.argument_lists[0][i]->deleted = true;
          }
          return new Error(kExhausted, "no memory is left");
        }
        a.output_lists[0][0] = new Buffer;
        a.output_lists[0][0]->failed = true;
        a.device_complete_events[0] = new Event(true);
        return nullptr;
      });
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
      a->stream = kStream;
      return nullptr;
    },
    [](Wait_Until_Buffer_Ready_On_Stream_Args* a) -> Error* {
      Log("stream ", a->stream, " waits");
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
