#ifndef TENSORPLUG_PLUGINS_PARALLEL_MPI_WORLD_H_
#define TENSORPLUG_PLUGINS_PARALLEL_MPI_WORLD_H_

#include <mpi.h>

#include <atomic>
#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "plugins/parallel/composite/deadline.h"
#include "plugins/parallel/mpi/announcement.h"
#include "plugins/parallel/mpi/failure_log.h"

namespace tp::parallel {

// Throws unless `code` is MPI_SUCCESS.
void CheckMpi(int code);

// This process as a rank of an MPI job, and the protocol that keeps the ranks
// in step. There is one for the process, which is never destroyed.
//
// A collective call of MPI cannot be cancelled, and hangs or garbles data if
// the ranks disagree. So a rendezvous first exchanges two rounds of small
// messages. In the first, each rank announces its call, and the wait can time
// out. In the second, each votes that it is ready, or gives the reason why not.
// Every rank sends both messages whatever fails, so the next rendezvous finds
// the ranks in step.
//
// A rank may also fail between two rendezvous. Within RunTogether it announces
// that in place of its next call, so all ranks leave at the same point. Outside
// of it, the FailureLog makes every rendezvous fail until the ranks Meet.
class World {
 public:
  // The first call starts MPI, unless the process did, and is collective.
  static World& Get();

  int rank() const { return rank_; }
  int size() const { return size_; }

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

  // For the body of a rendezvous: the second round. Returns the communicator
  // for one collective call of MPI, or throws if a rank is not ready.
  MPI_Comm AwaitReady();

 private:
  using Messages = std::vector<std::optional<std::string>>;  // By rank.
  struct Outgoing {
    std::string message;
    std::vector<MPI_Request> requests;
  };

  World();

  // Takes the lock. Throws if MPI was finalized, or does not allow this thread.
  std::unique_lock<std::timed_mutex> LockMpi(Deadline& deadline);
  Announcement Announce(Announcement::Purpose purpose) const;
  // The first round. Returns what every rank has announced.
  std::vector<Announcement> Gather(const Announcement& own, Deadline& deadline);
  // Checks what the ranks have announced, and returns the shapes of their call.
  // Returns nothing if a rank has come only to learn that it is in step.
  std::optional<std::vector<int64_t>> Settle(
      Announcements all, const Fingerprints::Groups& replicas);
  void Send(std::string message);
  // Receives the messages that have arrived. True once every rank's is there,
  // and all of ours have been sent.
  bool Poll(Messages& messages);
  // Sends a message to every rank and waits for one from each.
  Messages Round(const std::string& message, Deadline* deadline = nullptr);
  // Leaves a rendezvous in its first round: votes against it, and marks the
  // messages still to come as stale. Returns the names of the absent ranks.
  std::string Abandon(const Messages& arrived);
  // At exit, refuses each rendezvous until every other rank is exiting too.
  void Leave();

  const int forks_;  // The ForkCount of the process that started MPI.
  MPI_Comm comm_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 1;
  bool any_thread_ = false;
  Fingerprints fingerprints_;
  FailureLog failures_{fingerprints_};
  std::atomic<bool> out_of_step_ = false;  // A rendezvous has shown it.

  std::timed_mutex mutex_;  // Guards the rest, and every later call of MPI.
  bool left_ = false;
  bool voted_ = false;
  std::list<Outgoing> outbox_;
  std::vector<int> stale_;  // By rank: messages to come that nobody waits for.
};

}  // namespace tp::parallel

#endif  // TENSORPLUG_PLUGINS_PARALLEL_MPI_WORLD_H_
