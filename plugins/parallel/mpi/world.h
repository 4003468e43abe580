// This process's place in an MPI job, and how the ranks keep in step.
//
// A collective call of MPI cannot be given up, and hangs or garbles data if the
// ranks disagree. So they first exchange two rounds of small messages: what
// each has come for, and then whether it is ready. Both rounds always take
// place, which keeps the ranks in step after any failure.

#ifndef TENSORPLUG_PLUGINS_PARALLEL_MPI_WORLD_H_
#define TENSORPLUG_PLUGINS_PARALLEL_MPI_WORLD_H_

#include <mpi.h>

#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "plugins/parallel/composite/watchdog.h"

namespace tp::parallel {

// Throws unless `code` is MPI_SUCCESS.
void CheckMpi(int code);

class World {
 public:
  // The first call starts MPI, unless the process did, and is collective.
  static World& Get();

  int rank() const { return rank_; }
  int size() const { return size_; }

  // See Network.
  void Meet(Patience patience, const std::string& purpose, Ints facts,
            const std::function<void(Ints)>& body);
  void Excuse(Patience patience, const std::string& purpose, Ints facts,
              const Error& error);
  // For the body of a meeting: waits until every rank is ready for one
  // collective operation on this communicator, or throws.
  MPI_Comm Ready();

 private:
  using Messages = std::vector<std::optional<std::string>>;  // By rank.
  struct Outgoing {
    std::string message;
    std::vector<MPI_Request> requests;
  };

  World();

  // Makes it this thread's turn to call MPI, if it may.
  std::unique_lock<std::timed_mutex> TakeTurn(Patience& patience);
  void Send(std::string message);
  // Takes in what has arrived; true once that is all, and all was sent.
  bool Poll(Messages& messages);
  // Sends a message to every rank and waits for one from each.
  Messages Round(const std::string& message, Patience* patience = nullptr);
  // Settles both rounds of a meeting without waiting, and names those absent.
  std::string GiveUp(const Messages& arrived);
  // Turns meetings down until every rank has come to leave.
  void Leave();

  const int forks_;  // The ForkCount of the process that started MPI.
  MPI_Comm comm_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 1;
  bool any_thread_ = false;

  std::timed_mutex mutex_;  // Guards the rest, and every later call of MPI.
  bool left_ = false;
  bool voted_ = false;
  std::list<Outgoing> outbox_;
  std::vector<int> stale_;  // By rank: messages to come that nobody waits for.
};

}  // namespace tp::parallel

#endif  // TENSORPLUG_PLUGINS_PARALLEL_MPI_WORLD_H_
