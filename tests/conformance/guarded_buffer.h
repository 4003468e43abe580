#ifndef TENSORPLUG_TESTS_CONFORMANCE_GUARDED_BUFFER_H_
#define TENSORPLUG_TESTS_CONFORMANCE_GUARDED_BUFFER_H_

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstring>
#include <new>

namespace tp::conformance {

// A copy of some bytes that ends where an unreadable page begins, so that
// reading past them is a crash.
class GuardedBuffer {
 public:
  GuardedBuffer(const void* bytes, size_t size) {
    const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
    length_ = (size / page + 2) * page;
    pages_ = mmap(nullptr, length_, PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages_ == MAP_FAILED) throw std::bad_alloc();
    uint8_t* guard_page = static_cast<uint8_t*>(pages_) + length_ - page;
    mprotect(guard_page, page, PROT_NONE);
    data_ = guard_page - size;
    if (size > 0) std::memcpy(data_, bytes, size);
  }
  GuardedBuffer(const GuardedBuffer&) = delete;
  GuardedBuffer& operator=(const GuardedBuffer&) = delete;
  ~GuardedBuffer() { munmap(pages_, length_); }

  void* data() const { return data_; }

 private:
  void* pages_;
  size_t length_;
  void* data_;
};

}  // namespace tp::conformance

#endif  // TENSORPLUG_TESTS_CONFORMANCE_GUARDED_BUFFER_H_
