#ifndef TENSORPLUG_PLUGINS_PARALLEL_MPI_FAILURE_LOG_H_
#define TENSORPLUG_PLUGINS_PARALLEL_MPI_FAILURE_LOG_H_

#include <array>
#include <cstdint>
#include <mutex>

#include "plugins/parallel/composite/fingerprints.h"

namespace tp::parallel {

// Where in its program this rank's calls have failed.
//
// A program that catches an error may skip collectives, and nothing tells which
// ones. So two ranks are known to be at the same step only if their calls have
// failed at the same places. A place is the number of rendezvous so far, and of
// calls on the device since the last one.
//
// Any thread may use it.
class FailureLog {
 public:
  struct State {
    uint64_t digest = 0;  // Of the places.
    // Whether other ranks may have another digest, and the failure that first
    // made it so.
    bool in_doubt = false;
    std::array<char, 256> first_failure{};
  };

  // `calls` counts the calls on the device.
  explicit FailureLog(const Fingerprints& calls) : calls_(calls) {}

  State state() const;
  // Takes back the failures since `earlier`, which all ranks are told of.
  void Restore(const State& earlier);

  // `after_rendezvous` is set if this thread's last rendezvous failed, so that
  // the failure may be that one, which every rank has.
  void Note(const char* message, bool after_rendezvous) noexcept;
  void NoteRendezvous();
  // Makes the digest differ from every other rank's.
  void Diverge(int rank);
  // For when all ranks have shown `digest`.
  void Confirm(uint64_t digest);
  // For when all ranks have met, and start anew.
  void Reset();

 private:
  const Fingerprints& calls_;
  mutable std::mutex mutex_;
  State state_;
  uint64_t rendezvous_ = 0;
  uint64_t calls_before_ = 0;  // Before the last rendezvous.
};

}  // namespace tp::parallel

#endif  // TENSORPLUG_PLUGINS_PARALLEL_MPI_FAILURE_LOG_H_
