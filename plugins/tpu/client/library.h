// A loaded PJRT library: calls that throw its errors, and owners of its
// objects.

#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "plugins/tpu/client/pjrt_api.h"
#include "tensorplug/handles.hpp"

namespace tp::tpu {

class Library;

struct Deleter {
  void operator()(pjrt::Buffer* buffer) const;
  void operator()(pjrt::Event* event) const;
  void operator()(pjrt::Executable* executable) const;
  void operator()(pjrt::LoadedExecutable* executable) const;
  void operator()(pjrt::TopologyDescription* topology) const;

  const Library* library = nullptr;
};

template <typename T>
using Owned = std::unique_ptr<T, Deleter>;

// A PJRT library in this process. A function is called by its struct from
// pjrt_api.h:
//
//   library.Call(pjrt::Event_IsReady{event}).is_ready
//
// Call throws the library's error as a tp::Error, and Try swallows it.
class Library {
 public:
  // Loads and initialises a library, once under whichever path, and never
  // unloads it. Only the hooks that open and count devices may call this, as
  // they run one at a time.
  static const Library& Load(const std::string& path);

  // Returns the arguments, with what the function set in them.
  template <typename Function>
  Function Call(const Function& arguments) const {
    pjrt::Framed<Function> framed = {.fields = arguments};
    Check(Invoke(Function::kSlot, &framed));
    return framed.fields;
  }

  // For what a library need not offer, and for destructors. Empty on failure.
  template <typename Function>
  std::optional<Function> Try(const Function& arguments) const noexcept {
    pjrt::Framed<Function> framed = {.fields = arguments};
    if (!Succeeds(Function::kSlot, &framed)) return std::nullopt;
    return framed.fields;
  }

  // Frees `error` and throws it, unless it is null.
  void Check(pjrt::Error* error) const;
  // Only frees it.
  void Discard(pjrt::Error* error) const noexcept;

  template <typename T>
  Owned<T> Own(T* object) const {
    return {object, {this}};
  }

  // Such as "TPU v5 lite".
  std::string KindOf(pjrt::DeviceDescription* description) const;
  // Null if there is none of this type.
  const pjrt::Extension_Base* Extension(int type) const;
  // The file that was loaded.
  const std::string& path() const { return path_; }

 private:
  using Function = pjrt::Error* (*)(void*);

  Library(const pjrt::Api& table, std::string path);

  Function Find(pjrt::Slot slot) const noexcept;
  pjrt::Error* Invoke(pjrt::Slot slot, void* framed) const;
  bool Succeeds(pjrt::Slot slot, void* framed) const noexcept;
  // For the two functions that return nothing.
  template <typename Procedure>
  Procedure Perform(const Procedure& arguments) const noexcept;

  const pjrt::Api& table_;
  const std::string path_;
  const pid_t process_;
  std::optional<Error> failure_;  // Of its initialisation.
};

template <typename T>
const Library& LibraryOf(const Owned<T>& object) {
  return *object.get_deleter().library;
}

// Loads the file that an environment variable names, or else `file` from the
// system's search path. If there is none, the error says to install `package`.
// Its code is TP_NOT_FOUND, on which the Python package sets the variable from
// what is installed, and tries again.
const Library& LoadNamedBy(const char* variable, const char* file,
                           const char* package);

// Throws unless the library's `platform` is the one that this `kind` is for.
void CheckPlatform(const Library& library, std::string_view platform,
                   std::string_view kind);

}  // namespace tp::tpu
