// Reading the structs that start with `struct_size`.

#pragma once

#include <cstring>

namespace tensorplug {

// Our version of a struct that was built against other headers: the fields that
// both sides know, and zeros for the rest. Null gives all zeros.
template <typename T>
T KnownFields(const T* theirs) {
  T ours{};
  if (theirs != nullptr) {
    if (theirs->struct_size >= sizeof ours) [[likely]] {
      ours = *theirs;
    } else {
      std::memcpy(&ours, theirs, theirs->struct_size);
    }
  }
  ours.struct_size = sizeof ours;
  return ours;
}

// One field of KnownFields(&theirs), without the copy.
template <typename T, typename Field>
Field KnownField(const T& theirs, Field T::* field) {
  const auto end = reinterpret_cast<const char*>(&(theirs.*field) + 1) -
                   reinterpret_cast<const char*>(&theirs);
  return static_cast<size_t>(end) <= theirs.struct_size ? theirs.*field
                                                        : Field{};
}

}  // namespace tensorplug
