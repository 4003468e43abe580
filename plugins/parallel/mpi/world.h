#ifndef TENSORPLUG_PLUGINS_PARALLEL_MPI_WORLD_H_
#define TENSORPLUG_PLUGINS_PARALLEL_MPI_WORLD_H_

#include <mpi.h>

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "plugins/parallel/composite/deadline.h"
#include "plugins/parallel/mpi/announcement.h"
#include "plugins/parallel/mpi/failure_log.h"
#include "plugins/parallel/mpi/handshake.h"

namespace tp::parallel {

// This process as a rank of an MPI job, and the protocol that keeps the ranks
// in step. There is one for the process, which is never destroyed.
//
// A rendezvous is a Handshake, and then at most one transfer of data.
//
// A rank may also fail between two rendezvous. Within RunTogether it announces
// that in place of its next call, so all ranks leave at the same point. Outside
// of it, the FailureLog makes every rendezvous fail until the ranks Meet.
class World {
 public:
  // The first call starts MPI, unless the process did, and is collective.
  static World& Get();

  int rank() const { return handshake_.rank(); }
  int size() const { return handshake_.size(); }

  // See Network.
  Fingerprints& fingerprints() { return fingerprints_; }
  void Rendezvous(Deadline deadline, const std::string& signature, Ints shapes,
                  const std::function<void(Ints)>& body);
  void AnnounceFailure(Deadline deadline, const Error& error);

  // See TpHooks.
  void RunTogether(const TpContext* context, double timeout,
                   const std::function<void()>& body);
  void NoteFailure(const char* message) noexcept;

  // If this rank may be out of step, waits until all have come here, or until
  // their next rendezvous shows that it is not.
  void Meet(Deadline deadline);

  // Makes one collective call of MPI: the blocking one if `request` is null.
  using Call = std::function<void(MPI_Comm comm, MPI_Request* request)>;
  // For the body of a rendezvous: votes, and makes the calls unless a rank is
  // not ready. Each call must own its buffers, since MPI keeps using those of a
  // transfer that was given up.
  void Transfer(std::vector<Call> calls);

 private:
  World();

  // Takes the lock. Throws if MPI was finalized, or does not allow this thread.
  std::unique_lock<std::timed_mutex> LockMpi(Deadline& deadline);
  Announcement Announce(Announcement::Purpose purpose) const;
  // Checks what the ranks have announced, and returns the shapes of their call.
  // Returns nothing if a rank has come only to learn that it is in step.
  std::optional<std::vector<int64_t>> Settle(
      Announcements all, const Fingerprints::Groups& replicas);
  // Votes yes, and throws if a rank does not.
  void AwaitReady();
  // At exit, refuses each rendezvous until every other rank is exiting too.
  void Leave();

  const int forks_;  // The ForkCount of the process that started MPI.
  bool started_here_ = false;
  MPI_Comm comm_;
  bool any_thread_ = false;
  Fingerprints fingerprints_;
  FailureLog failures_{fingerprints_};
  std::atomic<bool> out_of_step_ = false;  // A rendezvous has shown it.

  std::timed_mutex mutex_;  // Guards the rest, and every later call of MPI.
  Handshake handshake_{comm_};
  bool left_ = false;
  bool voted_ = false;
  bool any_timeout_ = false;  // Whether any rank has one in this rendezvous.
  std::vector<Call> unfinished_;  // Of a transfer that runs, or was given up.
};

}  // namespace tp::parallel

#endif  // TENSORPLUG_PLUGINS_PARALLEL_MPI_WORLD_H_
