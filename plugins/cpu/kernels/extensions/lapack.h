// Calls into LAPACK. It is loaded at the first use, since OpenBLAS takes longer
// to start than all of tensorplug, and privately, since NumPy, SciPy and
// PyTorch each bring their own.

#ifndef TENSORPLUG_PLUGINS_CPU_KERNELS_EXTENSIONS_LAPACK_H_
#define TENSORPLUG_PLUGINS_CPU_KERNELS_EXTENSIONS_LAPACK_H_

#include <atomic>
#include <complex>
#include <type_traits>

#define HAVE_LAPACK_CONFIG_H
#define LAPACK_COMPLEX_CPP
#include <lapacke.h>

// The routine for T, which is double or std::complex<double>.
#define TP_LAPACK(T, real, complex)                                           \
  ::tp::cpu::lapack::Routine<                                                 \
      std::conditional_t<std::is_same_v<T, double>, decltype(LAPACKE_##real), \
                         decltype(LAPACKE_##complex)>>(                       \
      std::is_same_v<T, double> ? "LAPACKE_" #real : "LAPACKE_" #complex)

namespace tp::cpu::lapack {

// Throws if the library or the symbol is missing.
void* Symbol(const char* name);

// Throws for a negative `info`, and returns any other.
int Checked(const char* name, int info);

// Held during a call of LAPACK. The constructor waits while too many threads
// hold one, since OpenBLAS ends the process when its callers outnumber its
// buffers.
class CallPermit {
 public:
  CallPermit();
  CallPermit(const CallPermit&) = delete;
  CallPermit& operator=(const CallPermit&) = delete;
  ~CallPermit();
};

// Holds OpenBLAS to a call's thread budget. OpenBLAS has one thread count for
// the whole process. So calls that overlap all use the first call's budget, and
// the last to finish restores the old count.
class ThreadBudget {
 public:
  explicit ThreadBudget(int threads);
  ThreadBudget(const ThreadBudget&) = delete;
  ThreadBudget& operator=(const ThreadBudget&) = delete;
  ~ThreadBudget();

  // Whether OpenBLAS now works on the calling thread alone.
  static bool IsOneThread();
};

// A LAPACKE function on column-major matrices. LAPACK may end the process for
// an illegal argument, so sizes must be positive and fit its 32-bit integers,
// and an iterative routine must get finite values.
//
// Declare a static one constinit. Any other has a lock for its first use, which
// a fork can leave held in the child.
template <typename Function>
class Routine {
 public:
  constexpr explicit Routine(const char* name) : name_(name) {}

  // Returns 0, or the routine's positive code for a matrix that is singular or
  // on which it did not converge.
  int operator()(auto... arguments) const {
    if (function_ == nullptr) {
      function_ = reinterpret_cast<Function*>(Symbol(name_));
    }
    const CallPermit permit;
    return Checked(name_, function_.load()(LAPACK_COL_MAJOR, arguments...));
  }

 private:
  const char* name_;
  mutable std::atomic<Function*> function_ = nullptr;
};

}  // namespace tp::cpu::lapack

#endif  // TENSORPLUG_PLUGINS_CPU_KERNELS_EXTENSIONS_LAPACK_H_
