// The part of the PJRT C API that the plugin calls.
//
// A PJRT library hands out a table of functions, each of which takes one
// struct. Here a function is that struct, with its place in the table. A struct
// stops at the last field that we use, and `Framed` supplies both ends.
//
// Names are PJRT's without the prefix, so that
// tests/plugins/tpu/test_pjrt_api.py can hold every declaration against
// OpenXLA's header.

#pragma once

#include <cstddef>
#include <cstdint>

namespace tp::pjrt {

struct Buffer;
struct Client;
struct Device;
struct DeviceDescription;
struct Error;
struct Event;
struct Executable;
struct LoadedExecutable;
struct Memory;
struct SerializedExecutable;
struct TopologyDescription;

// A struct as it is passed. A library refuses one that is shorter than its own,
// and takes zero as the default of each field, so there is room for it to grow.
template <typename Fields>
struct Framed {
  size_t struct_size = sizeof(Framed);
  void* extension_start = nullptr;
  Fields fields{};
  std::byte room[256]{};
};

struct Slot {
  size_t index;
  const char* name;
};

inline constexpr int Extension_Type_Gpu_Custom_Call = 0;
inline constexpr int Extension_Type_Stream = 3;
inline constexpr int NamedValue_kString = 0;
inline constexpr int NamedValue_kInt64 = 1;
inline constexpr int NamedValue_kInt64List = 2;
inline constexpr int NamedValue_kFloat = 3;
inline constexpr int NamedValue_kBool = 4;
inline constexpr int HostBufferSemantics_kImmutableOnlyDuringCall = 0;

// ------------------------------------------ Structs that are never framed ----

struct Extension_Base {
  size_t struct_size;
  int type;
  const Extension_Base* next;
};

struct Api_Version {
  size_t struct_size;
  void* extension_start;
  int major_version;
  int minor_version;
};

// The functions follow it.
struct Api {
  size_t struct_size;
  const Extension_Base* extension_start;
  Api_Version pjrt_api_version;
};

struct NamedValue {
  size_t struct_size;
  void* extension_start;
  const char* name;
  size_t name_size;
  int type;
  union {
    const char* string_value;
    int64_t int64_value;
    const int64_t* int64_array_value;
    float float_value;
    bool bool_value;
  };
  size_t value_size;
};

struct Buffer_MemoryLayout_Tiled {
  size_t struct_size;
  void* extension_start;
  const int64_t* minor_to_major;
  size_t minor_to_major_size;
  const int64_t* tile_dims;
  const size_t* tile_dim_sizes;
  size_t num_tiles;
};

struct Get_Stream_For_External_Ready_Events_Args {
  size_t struct_size;
  Device* device;
  intptr_t stream;
};

struct Wait_Until_Buffer_Ready_On_Stream_Args {
  size_t struct_size;
  intptr_t stream;
  Buffer* buffer;
};

struct Stream_Extension {
  Extension_Base base;
  Error* (*get_stream)(Get_Stream_For_External_Ready_Events_Args*);
  Error* (*wait_stream)(Wait_Until_Buffer_Ready_On_Stream_Args*);
};

// ---------------------------------------- Structs that functions point to ----

struct Buffer_MemoryLayout {
  Buffer_MemoryLayout_Tiled tiled;
  int type;  // Zero for tiled.
};

struct Program {
  const char* code;
  size_t code_size;
  const char* format;
  size_t format_size;
};

struct ExecuteOptions {
  void* send_callbacks;
  void* recv_callbacks;
  size_t num_send_ops;
  size_t num_recv_ops;
  int launch_id;
  const int64_t* non_donatable_input_indices;
  size_t num_non_donatable_input_indices;
};

// ------------------------------------------------------ Errors and events ----

struct Error_Destroy {
  static constexpr Slot kSlot = {0, "Error_Destroy"};
  Error* error;
};

struct Error_Message {
  static constexpr Slot kSlot = {1, "Error_Message"};
  const Error* error;
  const char* message;
  size_t message_size;
};

struct Error_GetCode {
  static constexpr Slot kSlot = {2, "Error_GetCode"};
  const Error* error;
  int code;
};

struct Plugin_Initialize {
  static constexpr Slot kSlot = {3, "Plugin_Initialize"};
};

struct Event_Destroy {
  static constexpr Slot kSlot = {5, "Event_Destroy"};
  Event* event;
};

struct Event_IsReady {
  static constexpr Slot kSlot = {6, "Event_IsReady"};
  Event* event;
  bool is_ready;
};

struct Event_Await {
  static constexpr Slot kSlot = {8, "Event_Await"};
  Event* event;
};

struct Event_OnReady {
  static constexpr Slot kSlot = {9, "Event_OnReady"};
  Event* event;
  void (*callback)(Error*, void*);
  void* user_arg;
};

// ---------------------------------------------------- Clients and devices ----

struct Client_Create {
  static constexpr Slot kSlot = {10, "Client_Create"};
  const NamedValue* create_options;
  size_t num_options;
  void* kv_get_callback;
  void* kv_get_user_arg;
  void* kv_put_callback;
  void* kv_put_user_arg;
  Client* client;
};

struct Client_PlatformName {
  static constexpr Slot kSlot = {12, "Client_PlatformName"};
  Client* client;
  const char* platform_name;
  size_t platform_name_size;
};

struct Client_PlatformVersion {
  static constexpr Slot kSlot = {14, "Client_PlatformVersion"};
  Client* client;
  const char* platform_version;
  size_t platform_version_size;
};

struct Client_AddressableDevices {
  static constexpr Slot kSlot = {16, "Client_AddressableDevices"};
  Client* client;
  Device* const* addressable_devices;
  size_t num_addressable_devices;
};

struct DeviceDescription_Id {
  static constexpr Slot kSlot = {23, "DeviceDescription_Id"};
  DeviceDescription* device_description;
  int id;
};

struct DeviceDescription_Kind {
  static constexpr Slot kSlot = {26, "DeviceDescription_Kind"};
  DeviceDescription* device_description;
  const char* device_kind;
  size_t device_kind_size;
};

struct Device_GetDescription {
  static constexpr Slot kSlot = {29, "Device_GetDescription"};
  Device* device;
  DeviceDescription* device_description;
};

struct Device_LocalHardwareId {
  static constexpr Slot kSlot = {31, "Device_LocalHardwareId"};
  Device* device;
  int local_hardware_id;
};

struct Device_DefaultMemory {
  static constexpr Slot kSlot = {33, "Device_DefaultMemory"};
  Device* device;
  Memory* memory;
};

struct Device_MemoryStats {
  static constexpr Slot kSlot = {34, "Device_MemoryStats"};
  Device* device;
  int64_t bytes_in_use;
  int64_t peak_bytes_in_use;
  bool peak_bytes_in_use_is_set;
  int64_t num_allocs;
  bool num_allocs_is_set;
  int64_t largest_alloc_size;
  bool largest_alloc_size_is_set;
  int64_t bytes_limit;
  bool bytes_limit_is_set;
};

// ---------------------------------------------------------------- Buffers ----

struct Client_BufferFromHostBuffer {
  static constexpr Slot kSlot = {22, "Client_BufferFromHostBuffer"};
  Client* client;
  const void* data;
  int type;
  const int64_t* dims;
  size_t num_dims;
  const int64_t* byte_strides;
  size_t num_byte_strides;
  int host_buffer_semantics;
  Device* device;
  Memory* memory;
  void* device_layout;
  Event* done_with_host_buffer;
  Buffer* buffer;
};

struct Client_CreateViewOfDeviceBuffer {
  static constexpr Slot kSlot = {93, "Client_CreateViewOfDeviceBuffer"};
  Client* client;
  void* device_buffer_ptr;
  const int64_t* dims;
  size_t num_dims;
  int element_type;
  Framed<Buffer_MemoryLayout>* layout;
  Device* device;
  void (*on_delete_callback)(void*, void*);
  void* on_delete_callback_arg;
  intptr_t stream;
  Buffer* buffer;
  Memory* memory;
};

struct Buffer_Destroy {
  static constexpr Slot kSlot = {58, "Buffer_Destroy"};
  Buffer* buffer;
};

struct Buffer_IsDeleted {
  static constexpr Slot kSlot = {68, "Buffer_IsDeleted"};
  Buffer* buffer;
  bool is_deleted;
};

struct Buffer_ToHostBuffer {
  static constexpr Slot kSlot = {70, "Buffer_ToHostBuffer"};
  Buffer* src;
  Framed<Buffer_MemoryLayout>* host_layout;
  void* dst;
  size_t dst_size;
  Event* event;
};

struct Buffer_ReadyEvent {
  static constexpr Slot kSlot = {72, "Buffer_ReadyEvent"};
  Buffer* buffer;
  Event* event;
};

struct Buffer_IncreaseExternalReferenceCount {
  static constexpr Slot kSlot = {74, "Buffer_IncreaseExternalReferenceCount"};
  Buffer* buffer;
};

struct Buffer_DecreaseExternalReferenceCount {
  static constexpr Slot kSlot = {75, "Buffer_DecreaseExternalReferenceCount"};
  Buffer* buffer;
};

struct Buffer_OpaqueDeviceMemoryDataPointer {
  static constexpr Slot kSlot = {76, "Buffer_OpaqueDeviceMemoryDataPointer"};
  Buffer* buffer;
  void* device_memory_ptr;
};

struct Buffer_CopyToMemory {
  static constexpr Slot kSlot = {92, "Buffer_CopyToMemory"};
  Buffer* buffer;
  Memory* dst_memory;
  Buffer* dst_buffer;
};

// ------------------------------------------------------------ Executables ----

struct Client_Compile {
  static constexpr Slot kSlot = {20, "Client_Compile"};
  Client* client;
  const Framed<Program>* program;
  const char* compile_options;
  size_t compile_options_size;
  LoadedExecutable* executable;
};

struct Executable_Destroy {
  static constexpr Slot kSlot = {40, "Executable_Destroy"};
  Executable* executable;
};

struct Executable_Serialize {
  static constexpr Slot kSlot = {49, "Executable_Serialize"};
  const Executable* executable;
  const char* serialized_bytes;
  size_t serialized_bytes_size;
  SerializedExecutable* serialized_executable;
  void (*serialized_executable_deleter)(SerializedExecutable*);
};

struct Executable_DeserializeAndLoad {
  static constexpr Slot kSlot = {56, "Executable_DeserializeAndLoad"};
  Client* client;
  const char* serialized_executable;
  size_t serialized_executable_size;
  LoadedExecutable* loaded_executable;
};

struct Executable_GetCompiledMemoryStats {
  static constexpr Slot kSlot = {96, "Executable_GetCompiledMemoryStats"};
  Executable* executable;
  int64_t generated_code_size_in_bytes;
  int64_t argument_size_in_bytes;
  int64_t output_size_in_bytes;
  int64_t alias_size_in_bytes;
  int64_t temp_size_in_bytes;
};

struct LoadedExecutable_Destroy {
  static constexpr Slot kSlot = {50, "LoadedExecutable_Destroy"};
  LoadedExecutable* executable;
};

struct LoadedExecutable_GetExecutable {
  static constexpr Slot kSlot = {51, "LoadedExecutable_GetExecutable"};
  LoadedExecutable* loaded_executable;
  Executable* executable;
};

struct LoadedExecutable_Execute {
  static constexpr Slot kSlot = {55, "LoadedExecutable_Execute"};
  LoadedExecutable* executable;
  Framed<ExecuteOptions>* options;
  Buffer* const* const* argument_lists;
  size_t num_devices;
  size_t num_args;
  Buffer** const* output_lists;
  Event** device_complete_events;
  Device* execute_device;
};

// ---------------------------------------------- Compiling with no devices ----

struct TopologyDescription_Create {
  static constexpr Slot kSlot = {82, "TopologyDescription_Create"};
  const char* topology_name;
  size_t topology_name_size;
  const NamedValue* create_options;
  size_t num_options;
  TopologyDescription* topology;
};

struct TopologyDescription_Destroy {
  static constexpr Slot kSlot = {83, "TopologyDescription_Destroy"};
  TopologyDescription* topology;
};

struct TopologyDescription_PlatformName {
  static constexpr Slot kSlot = {84, "TopologyDescription_PlatformName"};
  const TopologyDescription* topology;
  const char* platform_name;
  size_t platform_name_size;
};

struct TopologyDescription_GetDeviceDescriptions {
  static constexpr Slot kSlot = {86,
                                 "TopologyDescription_GetDeviceDescriptions"};
  const TopologyDescription* topology;
  DeviceDescription* const* descriptions;
  size_t num_descriptions;
};

struct Compile {
  static constexpr Slot kSlot = {89, "Compile"};
  const TopologyDescription* topology;
  const Framed<Program>* program;
  const char* compile_options;
  size_t compile_options_size;
  Client* client;
  Executable* executable;
};

}  // namespace tp::pjrt
