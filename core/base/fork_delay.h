#pragma once

namespace tensorplug {

// While a ForkDelay exists, `fork` waits in the other threads, so that a child
// never gets memory that is half overwritten. A thread that holds one must not
// wait for the user's code, since that code may be waiting to fork.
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

  // Makes a fork wait for the delays before it runs the fork handlers of
  // `plugin`, which may take locks that a delaying thread needs. `plugin` is
  // any address within the plugin. A ForkDelay has no effect until this has
  // been called once.
  static void Precede(const void* plugin);
};

}  // namespace tensorplug
