#ifndef TENSORPLUG_TESTS_CONFORMANCE_FENCED_H_
#define TENSORPLUG_TESTS_CONFORMANCE_FENCED_H_

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstring>
#include <new>

namespace tp::conformance {

// A copy of some bytes that ends where a forbidden page begins, so that reading
// past them is a crash.
class Fenced {
 public:
  Fenced(const void* bytes, size_t size) {
    const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
    length_ = (size / page + 2) * page;
    pages_ = mmap(nullptr, length_, PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages_ == MAP_FAILED) throw std::bad_alloc();
    uint8_t* fence = static_cast<uint8_t*>(pages_) + length_ - page;
    mprotect(fence, page, PROT_NONE);
    data_ = fence - size;
    if (size > 0) std::memcpy(data_, bytes, size);
  }
  Fenced(const Fenced&) = delete;
  Fenced& operator=(const Fenced&) = delete;
  ~Fenced() { munmap(pages_, length_); }

  void* data() const { return data_; }

 private:
  void* pages_;
  size_t length_;
  void* data_;
};

}  // namespace tp::conformance

#endif  // TENSORPLUG_TESTS_CONFORMANCE_FENCED_H_
