#include "plugins/tpu/client/compiler.h"

#include <fmt/format.h>

#include <optional>
#include <utility>

#include "plugins/tpu/client/compile_options.h"

namespace tp::tpu {
namespace {

// The runtime holds the executables that are in use. The cache in memory is for
// a second chip, a second trace, or an eager op's next length or offset.
constexpr size_t kMaxInMemory = 256;

// Completes and calls either of the two functions that compile.
template <typename Function>
auto Build(const Library& library, Function function, const std::string& code,
           const std::string& options) {
  const std::string format = "mlir";
  const pjrt::Framed<pjrt::Program> program = {
      .fields = {code.data(), code.size(), format.data(), format.size()}};
  function.program = &program;
  function.compile_options = options.data();
  function.compile_options_size = options.size();
  try {
    return library.Own(library.Call(function).executable);
  } catch (const Error& error) {
    if (error.code() != TP_UNIMPLEMENTED) throw;
    throw Error(TP_DECLINED, error.what());
  }
}

}  // namespace

Compiler::Compiler(const Library& library, pjrt::Client* client,
                   std::string_view platform, std::string fingerprint)
    : library_(library),
      client_(client),
      flags_(CompilerFlags(platform, library.path())),
      fingerprint_(std::move(fingerprint)),
      recent_(kMaxInMemory) {}

Loaded Compiler::Compile(const std::string& code, std::span<const int> chips) {
  const std::string options = Placement(chips) + flags_;
  std::string key = fingerprint_ + options + code;
  if (Loaded loaded = FindInMemory(key)) return loaded;
  Loaded loaded = LoadFromDisk(key);
  if (loaded == nullptr) {
    loaded = Build(library_, pjrt::Client_Compile{client_}, code, options);
    SaveToDisk(key, loaded);
  }
  KeepInMemory(std::move(key), loaded);
  return loaded;
}

void Compiler::Once(const std::string& kind,
                    const std::function<void()>& compile) {
  std::unique_lock lock(mutex_);
  if (compiled_kinds_.contains(kind)) return;
  lock.unlock();
  compile();
  lock.lock();
  compiled_kinds_.insert(kind);
}

Owned<pjrt::Executable> Compiler::Unloaded(const Loaded& loaded) const {
  const auto found =
      library_.Try(pjrt::LoadedExecutable_GetExecutable{loaded.get()});
  return library_.Own(found ? found->executable : nullptr);
}

Loaded Compiler::FindInMemory(const std::string& key) {
  const std::lock_guard lock(mutex_);
  const Loaded* found = recent_.Find(key);
  return found == nullptr ? nullptr : *found;
}

void Compiler::KeepInMemory(std::string key, Loaded loaded) {
  const std::lock_guard lock(mutex_);
  recent_.Insert(std::move(key), std::move(loaded));
}

Loaded Compiler::LoadFromDisk(const std::string& key) const {
  const std::optional<std::string> bytes = disk_.Read(key);
  if (!bytes) return nullptr;
  const auto restored = library_.Try(pjrt::Executable_DeserializeAndLoad{
      client_, bytes->data(), bytes->size()});
  if (!restored) return nullptr;
  return library_.Own(restored->loaded_executable);
}

void Compiler::SaveToDisk(const std::string& key, const Loaded& loaded) {
  if (!disk_.enabled()) return;
  const Owned<pjrt::Executable> executable = Unloaded(loaded);
  if (executable == nullptr) return;
  const auto form = library_.Try(pjrt::Executable_Serialize{executable.get()});
  if (!form) return;
  const std::unique_ptr<pjrt::SerializedExecutable,
                        void (*)(pjrt::SerializedExecutable*)>
      owner(form->serialized_executable, form->serialized_executable_deleter);
  disk_.Write(key, {form->serialized_bytes, form->serialized_bytes_size});
}

Owned<pjrt::Executable> CompileAhead(
    const Owned<pjrt::TopologyDescription>& topology, const std::string& code) {
  return Build(LibraryOf(topology), pjrt::Compile{topology.get()}, code,
               Placement());
}

std::string MemoryComment(const Owned<pjrt::Executable>& executable) {
  if (executable == nullptr) return "";
  const auto sizes =
      LibraryOf(executable)
          .Try(pjrt::Executable_GetCompiledMemoryStats{executable.get()});
  if (!sizes) return "";
  const int64_t results =
      sizes->output_size_in_bytes - sizes->alias_size_in_bytes;
  return fmt::format(
      "// memory: {} bytes = {} arguments + {} results + {} scratch + {} "
      "code\n",
      sizes->argument_size_in_bytes + results + sizes->temp_size_in_bytes +
          sizes->generated_code_size_in_bytes,
      sizes->argument_size_in_bytes, results, sizes->temp_size_in_bytes,
      sizes->generated_code_size_in_bytes);
}

}  // namespace tp::tpu
