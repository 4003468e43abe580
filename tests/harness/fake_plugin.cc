#include "tests/harness/fake_plugin.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <map>

namespace tensorplug::testing {
namespace {

namespace fs = std::filesystem;

auto* const fakes = new std::map<std::string, FakePlugin>;

TpError* CopyToDevice(void* state, const TpContext*, const void* host,
                      TpTensor* result) {
  ++FakePlugin::Of(state).uploads;
  if (host == nullptr) return nullptr;
  result->payload = std::malloc(tp_num_bytes(result));
  std::memcpy(result->payload, host, tp_num_bytes(result));
  return nullptr;
}

TpError* CopyFromDevice(void*, const TpContext*, const TpTensor* tensor,
                        void* host) {
  std::copy_n(static_cast<const char*>(tensor->payload), tp_num_bytes(tensor),
              static_cast<char*>(host));
  return nullptr;
}

void Deallocate(void* state, void* payload) {
  ++FakePlugin::Of(state).deallocations;
  std::free(payload);
}

}  // namespace

FakePlugin& FakePlugin::New() {
  const std::string kind = "fake" + std::to_string(fakes->size());
  FakePlugin& fake = (*fakes)[kind];
  fake.kind = kind;
  fake.hooks = {.struct_size = sizeof(TpHooks),
                .copy_to_device = CopyToDevice,
                .copy_from_device = CopyFromDevice,
                .deallocate = Deallocate,
                .close = [](void* state) { ++Of(state).closes; }};
  fake.table = {.struct_size = sizeof(TpPlugin),
                .abi_version = TP_ABI_VERSION,
                .kind = fake.kind.c_str(),
                .hooks = &fake.hooks,
                .open = [](TpDevice* device) -> TpError* {
                  device->state = &fakes->at(device->kind);
                  return nullptr;
                }};
  return fake;
}

const std::string& FakePlugin::Write(const void* given) {
  if (hooks.find_kernel == nullptr && hooks.compile == nullptr) {
    AllowFallbacks("* on " + kind + "[:(]*");
  }
  // A folder for each test program, since they run side by side.
  const fs::path folder = fs::path(SHIM_PLUGIN).parent_path() / "scratch" /
                          fs::read_symlink("/proc/self/exe").filename();
  fs::create_directories(folder);
  path = fs::canonical(folder) / ("tensorplug_" + kind + ".so");
  fs::remove(path);
  fs::copy_file(SHIM_PLUGIN, path);
  void* library = dlopen(path.c_str(), RTLD_NOW);
  *static_cast<const void**>(dlsym(library, "shim_table")) =
      given != nullptr ? given : &table;
  entry_count = static_cast<int*>(dlsym(library, "shim_entries"));
  return path;
}

tp::Device FakePlugin::Load() { return tp::Device(tp::LoadPlugin(Write())); }

TpError* FakePlugin::FindKernel(void* state, const TpOp* op, DLDataType,
                                DLDataType, TpKernel* kernel, void**) {
  ++Of(state).kernel_queries;
  for (const auto& [name, known] : Of(state).kernels) {
    if (name == op->name) *kernel = known;
  }
  return nullptr;
}

TpError* AddKernel(void*, const TpContext*, const TpCall* call) {
  const TpTensor* a = call->inputs[0];
  const TpTensor* b = call->inputs[1];
  if (a->rank != b->rank) {
    return tp::api->error_new(TP_DECLINED, "no broadcasting");
  }
  TpTensor* sum = call->results[0];
  sum->payload =
      (call->donated & 1) != 0 ? a->payload : std::malloc(tp_num_bytes(sum));
  for (int64_t i = 0; i < tp_num_elements(sum); ++i) {
    static_cast<float*>(sum->payload)[i] =
        static_cast<float*>(a->payload)[i] + static_cast<float*>(b->payload)[i];
  }
  return nullptr;
}

std::string ErrorOf(const std::function<void()>& body) {
  try {
    body();
  } catch (const tp::Error& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace tensorplug::testing
