#include "plugins/tpu/client/library.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <unistd.h>

#include <map>
#include <utility>

#include "plugins/tpu/client/options.h"

namespace tp::tpu {
namespace {

// Older libraries lack some of the dtypes and read an older StableHLO.
constexpr int kOldestMinor = 57;

void CheckVersion(const pjrt::Api* table, const std::string& path) {
  if (table == nullptr || table->struct_size < sizeof *table) {
    throw Error(TP_INVALID_ARGUMENT, path + ": GetPjrtApi gave no table");
  }
  const int major = table->pjrt_api_version.major_version;
  const int minor = table->pjrt_api_version.minor_version;
  if (major == 0 && minor >= kOldestMinor) return;
  throw Error(TP_FAILED_PRECONDITION,
              fmt::format("{} has PJRT API {}.{}, and this plugin needs 0.{} "
                          "or a later 0.x; upgrade {}",
                          path, major, minor, kOldestMinor,
                          major == 0 ? "the library" : "tensorplug"));
}

}  // namespace

const Library& Library::Load(const std::string& path) {
  static auto& loaded = *new std::map<void*, const Library*>;
  void* handle = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (handle == nullptr) throw Error(TP_NOT_FOUND, dlerror());
  const Library*& library = loaded[handle];
  if (library == nullptr) {
    void* entry = dlsym(handle, "GetPjrtApi");
    Dl_info file;
    if (entry == nullptr || dladdr(entry, &file) == 0) {
      throw Error(TP_INVALID_ARGUMENT,
                  path + " is not a PJRT library: it lacks GetPjrtApi");
    }
    const pjrt::Api* table = reinterpret_cast<const pjrt::Api* (*)()>(entry)();
    CheckVersion(table, path);
    library = new Library(*table, file.dli_fname);
  }
  if (library->failure_) throw Error(*library->failure_);
  if (library->process_ != getpid()) {
    throw Error(TP_FAILED_PRECONDITION,
                path +
                    " was started before a fork, which its threads do not "
                    "survive; start the process with spawn instead");
  }
  return *library;
}

Library::Library(const pjrt::Api& table, std::string path)
    : table_(table), path_(std::move(path)), process_(getpid()) {
  try {
    Call(pjrt::Plugin_Initialize{});
  } catch (const Error& error) {
    failure_ = error;
  }
}

Library::Function Library::Find(pjrt::Slot slot) const noexcept {
  const size_t count = (table_.struct_size - sizeof table_) / sizeof(Function);
  if (slot.index >= count) return nullptr;
  return reinterpret_cast<const Function*>(&table_ + 1)[slot.index];
}

pjrt::Error* Library::Invoke(pjrt::Slot slot, void* framed) const {
  if (const Function function = Find(slot)) return function(framed);
  throw Error(TP_UNIMPLEMENTED,
              fmt::format("{} lacks PJRT_{}", path_, slot.name));
}

template <typename Procedure>
Procedure Library::Perform(const Procedure& arguments) const noexcept {
  pjrt::Framed<Procedure> framed = {.fields = arguments};
  if (const Function function = Find(Procedure::kSlot)) {
    // Any function pointer converts to and from this type.
    const auto untyped = reinterpret_cast<void (*)()>(function);
    reinterpret_cast<void (*)(void*)>(untyped)(&framed);
  }
  return framed.fields;
}

bool Library::Succeeds(pjrt::Slot slot, void* framed) const noexcept {
  const Function function = Find(slot);
  if (function == nullptr) return false;
  pjrt::Error* error = function(framed);
  Discard(error);
  return error == nullptr;
}

void Library::Discard(pjrt::Error* error) const noexcept {
  if (error != nullptr) Perform(pjrt::Error_Destroy{error});
}

void Library::Check(pjrt::Error* error) const {
  if (error == nullptr) return;
  const auto destroy = [&](pjrt::Error* e) { Discard(e); };
  const std::unique_ptr<pjrt::Error, decltype(destroy)> owner(error, destroy);
  const auto text = Perform(pjrt::Error_Message{error, ""});
  const auto status = Try(pjrt::Error_GetCode{error});
  const bool known = status && status->code >= TP_CANCELLED &&
                     status->code <= TP_UNAUTHENTICATED;
  throw Error(known ? static_cast<TpCode>(status->code) : TP_UNKNOWN,
              {text.message, text.message_size});
}

std::string Library::KindOf(pjrt::DeviceDescription* description) const {
  const auto kind = Call(pjrt::DeviceDescription_Kind{description});
  return {kind.device_kind, kind.device_kind_size};
}

const pjrt::Extension_Base* Library::Extension(int type) const {
  const pjrt::Extension_Base* extension = table_.extension_start;
  while (extension != nullptr && extension->type != type) {
    extension = extension->next;
  }
  return extension;
}

const Library& LoadNamedBy(const char* variable, const char* file,
                           const char* package) {
  try {
    return Library::Load(Setting(variable, file));
  } catch (const Error& error) {
    if (error.code() != TP_NOT_FOUND) throw;
    throw Error(TP_NOT_FOUND,
                fmt::format("{}; install {}, or set {} to {}", error.what(),
                            package, variable, file));
  }
}

void CheckPlatform(const Library& library, std::string_view platform,
                   std::string_view kind) {
  if (Normalized(platform) == kind) return;
  throw Error(TP_FAILED_PRECONDITION,
              fmt::format("{} is for the platform {}, not {}; open it as "
                          "pjrt(library=...)",
                          library.path(), platform, kind));
}

void Deleter::operator()(pjrt::Buffer* buffer) const {
  library->Try(pjrt::Buffer_Destroy{buffer});
}
void Deleter::operator()(pjrt::Event* event) const {
  library->Try(pjrt::Event_Destroy{event});
}
void Deleter::operator()(pjrt::Executable* executable) const {
  library->Try(pjrt::Executable_Destroy{executable});
}
void Deleter::operator()(pjrt::LoadedExecutable* executable) const {
  library->Try(pjrt::LoadedExecutable_Destroy{executable});
}
void Deleter::operator()(pjrt::TopologyDescription* topology) const {
  library->Try(pjrt::TopologyDescription_Destroy{topology});
}

}  // namespace tp::tpu
