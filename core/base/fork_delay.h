#pragma once

namespace tensorplug {

// While one exists, `fork` waits in the other threads, so that a child never
// gets memory that is half overwritten. A thread that has one must not wait for
// the user's code, which may be what forks.
class ForkDelay {
 public:
  ForkDelay();
  ForkDelay(const ForkDelay&) = delete;
  ForkDelay& operator=(const ForkDelay&) = delete;
  ~ForkDelay();

  // Lifts this thread's delays for as long as it exists.
  class Pause {
   public:
    Pause();
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;
    ~Pause();

   private:
    const int depth_;
  };

  // Makes a fork wait before it runs the handlers of `plugin`, which may take
  // locks that a delaying thread needs. `plugin` is any address within it. A
  // delay has no effect before the first call.
  static void Precede(const void* plugin);
};

}  // namespace tensorplug
