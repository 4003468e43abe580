#pragma once

#include <atomic>
#include <utility>

namespace tensorplug {

// One reference to an object that counts its own with Retain and Release.
template <typename T>
class Ref {
 public:
  Ref() = default;
  explicit Ref(T* borrowed) : object_(borrowed) {
    if (object_ != nullptr) object_->Retain();
  }
  static Ref Adopt(T* owned) {
    Ref ref;
    ref.object_ = owned;
    return ref;
  }

  Ref(const Ref& other) : Ref(other.object_) {}
  Ref(Ref&& other) noexcept : object_(other.release()) {}
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() {
    if (object_ != nullptr) object_->Release();
  }

  T* get() const { return object_; }
  T& operator*() const { return *object_; }
  T* operator->() const { return object_; }
  explicit operator bool() const { return object_ != nullptr; }
  T* release() { return std::exchange(object_, nullptr); }

 private:
  T* object_ = nullptr;
};

// Gives a class the count that Ref needs. It starts at one.
class RefCounted {
 public:
  virtual ~RefCounted() = default;
  void Retain() { ++refs_; }
  void Release() {
    if (--refs_ == 0) delete this;
  }

 private:
  std::atomic<int> refs_ = 1;
};

}  // namespace tensorplug
