// Loading, versions, and a device's life from open to close.

#include <dlfcn.h>
#include <fmt/format.h>
#include <link.h>
#include <sys/wait.h>

#include <cstddef>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "support/accuracy.h"
#include "tests/conformance/case.h"
#include "tests/conformance/guarded_buffer.h"
#include "tests/conformance/hook_spy.h"
#include "tests/conformance/progress.h"
#include "tests/conformance/tested_device.h"
#include "tests/conformance/worker.h"

// Set in a process that exits with live tensors on purpose.
static bool exiting = false;
extern "C" int __lsan_is_turned_off() { return exiting ? 1 : 0; }

namespace tp::conformance {
namespace {

// Zeros for a record that lies outside the file.
template <typename T>
T RecordAt(const std::string& file, size_t offset) {
  T record{};
  if (offset <= file.size()) {
    file.copy(reinterpret_cast<char*>(&record), sizeof record, offset);
  }
  return record;
}

void RequireSharedObject(const TestedDevice& tested) {
  if (tested.target().file.ends_with(".py")) {
    throw Unsupported("the plugin is written in Python");
  }
}

// A plugin must import no symbol of the runtime. One that does would load here,
// since the kit links to the runtime, but not in a host that loads the runtime
// privately, as Python does. So this reads the plugin's symbol table.
void Imports(TestedDevice& tested) {
  RequireSharedObject(tested);
  BeginStep(tested.target().file);
  std::ostringstream contents;
  contents << std::ifstream(tested.target().file, std::ios::binary).rdbuf();
  const std::string file = contents.str();
  const auto header = RecordAt<ElfW(Ehdr)>(file, 0);
  const auto section = [&](size_t i) {
    return RecordAt<ElfW(Shdr)>(file, header.e_shoff + i * header.e_shentsize);
  };
  if (header.e_shnum == 0) throw Unsupported("the file has no section headers");
  for (size_t i = 0; i < header.e_shnum; ++i) {
    const ElfW(Shdr) names = section(i);
    if (names.sh_type != SHT_DYNSYM) continue;
    const size_t strings = section(names.sh_link).sh_offset;
    for (size_t at = 0; at < names.sh_size; at += sizeof(ElfW(Sym))) {
      const auto symbol = RecordAt<ElfW(Sym)>(file, names.sh_offset + at);
      constexpr char kName[] = "tp_runtime";
      if (symbol.st_shndx == SHN_UNDEF &&
          file.compare(strings + symbol.st_name, sizeof kName, kName,
                       sizeof kName) == 0) {
        throw Violation(kStandsAlone,
                        "calls through the table given to tp_plugin_entry",
                        "an import of tp_runtime");
      }
    }
  }
}

// Stands in for the loader, and returns the plugin's table.
const TpPlugin& Enter(const TestedDevice& tested, const TpRuntime* runtime,
                      const Rule& rule) {
  RequireSharedObject(tested);
  const std::string path = std::filesystem::absolute(tested.target().file);
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  const auto entry = reinterpret_cast<decltype(&tp_plugin_entry)>(
      library != nullptr ? dlsym(library, "tp_plugin_entry") : nullptr);
  if (entry == nullptr) throw Violation(kLoads, "tp_plugin_entry", dlerror());
  const HookScope running("tp_plugin_entry", rule);
  const TpPlugin* table = nullptr;
  Check(entry(runtime, &table));
  if (table == nullptr) throw Violation(rule, "a table or an error", "neither");
  return *table;
}

void OlderRuntime(TestedDevice& tested) {
  BeginStep("a TpRuntime of ABI 0.1 that ends after its first three fields");
  TpRuntime older = *api;
  older.struct_size = offsetof(TpRuntime, error_free);
  older.abi_version = TP_ABI(0, 1);
  const GuardedBuffer cut(&older, older.struct_size);
  try {
    Enter(tested, static_cast<const TpRuntime*>(cut.data()), kOlderRuntime);
  } catch (const Error&) {
    return;  // The plugin may refuse, or leave the refusal to the loader.
  }
}

void NewerRuntime(TestedDevice& tested) {
  BeginStep("a longer TpRuntime of the next minor version");
  static Longer<TpRuntime> newer(*api);
  ++newer.known.abi_version;
  const TpPlugin& table = Enter(tested, &newer.known, kLongerStructs);
  if (table.abi_version > api->abi_version) {
    throw Violation(kLongerStructs, "the oldest version that the plugin needs",
                    "the version of the runtime that loaded it");
  }
}

void LongerStructs(TestedDevice& tested) {
  BeginStep("copies and kernels given a longer TpContext and TpCall");
  spy.longer_structs = true;
  tested.ExpectWorks(kLongerStructs);
  spy.longer_structs = false;
  if (tested.hooks().memory == nullptr) return;
  BeginStep("memory given a longer TpMemory");
  Longer<TpMemory> memory({});
  const HookScope running("memory");
  CheckUnlessDeclined(
      tested.hooks().memory(tested.device()->state, &memory.known));
  if (memory.added != Longer<TpMemory>::kPattern) {
    throw Violation(kLongerStructs, "fields that it does not know left alone",
                    "a write to one");
  }
}

void Description(TestedDevice& tested) {
  const TpDevice& device = *tested.device().get();
  constexpr uint32_t kFlags =
      TP_DEVICE_THREAD_SAFE | TP_DEVICE_STRIDED | TP_DEVICE_FORK_SAFE |
      TP_DEVICE_HOST | TP_DEVICE_FLAT | TP_DEVICE_ATOMIC_RUNS |
      TP_DEVICE_INT32_INDICES | TP_DEVICE_NO_SUB_BUFFERS |
      TP_DEVICE_ALL_COLLECTIVES | support::kArithmeticFlags;
  if ((device.flags & ~kFlags) != 0) {
    throw Violation(kOpens, "flags made of TP_DEVICE_*",
                    fmt::format("{:#x}", device.flags));
  }
  for (const DLDataType dtype : std::span(device.dtypes, device.num_dtypes)) {
    if (api->dtype_name(dtype) != nullptr) continue;
    throw Violation(kOpens, "dtypes that tensors can have",
                    fmt::format("code {}, {} bits, {} lanes", dtype.code,
                                dtype.bits, dtype.lanes));
  }
}

void Reopen(TestedDevice& tested) {
  for (const char* time : {"first", "second"}) {
    tested.Open();
    BeginStep(fmt::format("the device, opened for the {} time", time));
    tested.ExpectWorks(kOpens);
    const Array expected = Download(tested.SubmitChain(Reference(), 0));
    Tensor tensor = tested.SubmitChain(tested.device(), 0);
    // The runtime keeps its own CPU open for good.
    const bool permanent = tested.device()->name == std::string_view("cpu:0");
    const int64_t closes = spy.closes;
    tested.Close();
    ExpectSame(kOpens, expected, Download(tensor));
    Check(api->wait(nullptr, tensor->device, nullptr));
    tensor = {};
    if (!permanent && !Eventually([&] { return spy.closes > closes; })) {
      throw Violation(kReleases, "the device closed with its last tensor",
                      "it still holds itself or one of its tensors");
    }
  }
}

// The worker is killed rather than left to exit, so only here do a plugin's
// destructors and exit handlers run.
void Exit(TestedDevice& tested) {
  constexpr int kNoTensor = 77;
  const int status = InChild([&] {
    try {
      tested.Open();
      BeginStep("exit(0), with the device open and a tensor alive");
      const Tensor alive = tested.SubmitChain(tested.device(), 0);
      tested.Drain();
      exiting = true;
      std::exit(0);
    } catch (const std::exception&) {
      return kNoTensor;
    }
  });
  if (WIFEXITED(status) && WEXITSTATUS(status) == kNoTensor) {
    throw Unsupported("the device made no tensor");
  }
  if (status != 0) {
    throw Violation(kNoCrash, "exit status 0", DescribeEnd(status));
  }
}

constexpr Case kCases[] = {
    {"loading.imports", kStandsAlone, Imports, true},
    {"loading.older_runtime", kOlderRuntime, OlderRuntime, true},
    {"loading.newer_runtime", kLongerStructs, NewerRuntime, true},
    {"loading.reopen", kOpens, Reopen, true},
    {"loading.exit", kNoCrash, Exit, true},
    {"loading.description", kOpens, Description},
    {"loading.longer_structs", kLongerStructs, LongerStructs},
};

}  // namespace

std::span<const Case> LoadingCases() { return kCases; }

}  // namespace tp::conformance
