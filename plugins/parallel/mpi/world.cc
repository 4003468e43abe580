#include "plugins/parallel/mpi/world.h"

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <utility>

#include "support/fork_count.h"
#include "tensorplug/plugin.hpp"

namespace tp::parallel {
namespace {

// Whether this thread's last rendezvous failed, and so did that of every rank.
thread_local bool failed_together = false;

// The exception that is being handled.
Error CurrentError() {
  const std::unique_ptr<TpError, void (*)(TpError*)> error(Guard([] { throw; }),
                                                           api->error_free);
  return {error->code, error->message};
}

bool Finalized() {
  int finalized = 0;
  CheckMpi(MPI_Finalized(&finalized));
  return finalized != 0;
}

void CheckRunning(bool finalized) {
  if (finalized) throw Error(TP_FAILED_PRECONDITION, "MPI was finalized");
}

// Starts MPI unless the process did, and returns a communicator of our own.
MPI_Comm Join(bool& started_here) {
  CheckRunning(Finalized());
  int started = 0;
  CheckMpi(MPI_Initialized(&started));
  started_here = started == 0;
  if (started_here) {
    int threads = 0;
    CheckMpi(
        MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &threads));
  }
  MPI_Comm comm = MPI_COMM_NULL;
  CheckMpi(MPI_Comm_dup(MPI_COMM_WORLD, &comm));
  CheckMpi(MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN));
  return comm;
}

}  // namespace

World& World::Get() {
  static World& world = *new World;
  if (world.forks_ != support::ForkCount()) {
    throw Error(TP_FAILED_PRECONDITION,
                "MPI was started before this process forked");
  }
  return world;
}

World::World() : forks_(support::ForkCount()), comm_(Join(started_here_)) {
  int threads = 0;
  CheckMpi(MPI_Query_thread(&threads));
  any_thread_ = threads >= MPI_THREAD_SERIALIZED;

  // MPI_Finalize deletes this attribute first, whoever calls it.
  int key = 0;
  CheckMpi(MPI_Comm_create_keyval(
      MPI_COMM_NULL_COPY_FN,
      [](MPI_Comm /*comm*/, int /*key*/, void* world, void* /*extra*/) {
        api->error_free(Guard([&] { static_cast<World*>(world)->Leave(); }));
        return MPI_SUCCESS;
      },
      &key, nullptr));
  CheckMpi(MPI_Comm_set_attr(MPI_COMM_SELF, key, this));
  if (!started_here_) return;
  // A rank that fails, or has lost another, exits without MPI_Finalize, so
  // mpirun ends the job.
  on_exit(
      [](int status, void* state) {
        const World& world = *static_cast<World*>(state);
        if (status == 0 && world.forks_ == support::ForkCount() &&
            !world.left_ && !world.handshake_.lost()) {
          MPI_Finalize();
        }
      },
      this);
}

std::unique_lock<std::timed_mutex> World::LockMpi(Deadline& deadline) {
  std::unique_lock lock(mutex_, std::defer_lock);
  while (!lock.try_lock_until(std::chrono::system_clock::now() +
                              Deadline::kPollInterval)) {
    deadline.Check([] { return "a collective on another thread"; });
  }
  CheckRunning(left_);
  if (const auto& lost = handshake_.lost()) throw Error(*lost);
  int main_thread = 1;
  if (!any_thread_) CheckMpi(MPI_Is_thread_main(&main_thread));
  if (main_thread == 0) {
    throw Error(TP_FAILED_PRECONDITION,
                "MPI was started for one thread, and this is another");
  }
  return lock;
}

Announcement World::Announce(Announcement::Purpose purpose) const {
  const FailureLog::State state = failures_.state();
  return {purpose, state.digest, state.first_failure.data()};
}

std::optional<std::vector<int64_t>> World::Settle(
    Announcements all, const Fingerprints::Groups& replicas) {
  for (size_t rank = 0; rank < all.size(); ++rank) {
    if (all[rank].purpose == Announcement::kExit) {
      throw Error(TP_ABORTED, RankName(rank) + " has exited");
    }
  }
  out_of_step_ = !AreInStep(all);
  if (out_of_step_) throw OutOfStep(all);
  failures_.Confirm(all[0].failures);
  if (AnyComesFor(all, Announcement::kFailure) ||
      AnyComesFor(all, Announcement::kMeeting)) {
    AwaitReady();  // Throws the failure, if there is one.
    return std::nullopt;
  }
  any_timeout_ = std::ranges::any_of(all, &Announcement::has_timeout);
  if (all.size() == 1) return all[0].shapes;
  CheckSameCall(all, rank());
  try {
    CheckReplicas(all, rank(), replicas);
  } catch (const Error&) {
    fingerprints_.ClearArrays();
    throw;
  }
  std::vector<int64_t> shapes;
  for (const Announcement& each : all) {
    shapes.insert(shapes.end(), each.shapes.begin(), each.shapes.end());
  }
  return shapes;
}

void World::Rendezvous(Deadline deadline, const std::string& signature,
                       Ints shapes, const std::function<void(Ints)>& body) {
  failed_together = false;
  const auto lock = LockMpi(deadline);
  Announcement own = Announce(Announcement::kCall);
  own.signature = signature;
  own.has_timeout = deadline.timeout() > 0;
  own.shapes.assign(shapes.begin(), shapes.end());
  // A call that must finish is overwriting variables, which an error would
  // destroy. So it leaves the replicated tensors to the next rendezvous.
  const bool compares = !deadline.must_finish();
  const Fingerprints::Groups replicas =
      compares ? fingerprints_.Peek() : Fingerprints::Groups();
  for (const auto& [recipe, group] : replicas) {
    own.replicas.push_back(group.digest);
  }
  failures_.NoteRendezvous();
  failed_together = true;  // Until every rank has voted that it is ready.
  std::optional<std::vector<int64_t>> all_shapes;
  while (!all_shapes) {
    const std::vector<Announcement> all = handshake_.Announce(own, &deadline);
    voted_ = false;
    try {
      all_shapes = Settle(all, replicas);
      if (all_shapes) body(*all_shapes);
    } catch (...) {
      if (!voted_) {
        const Error error = CurrentError();
        handshake_.Vote(&error);
      }
      throw;
    }
    failed_together |= !all_shapes;
  }
  if (!voted_) AwaitReady();
  if (compares) fingerprints_.Clear();
}

void World::AnnounceFailure(Deadline deadline, const Error& error) {
  failed_together = false;
  const auto lock = LockMpi(deadline);
  handshake_.Refuse(Announce(Announcement::kFailure), error);
  failures_.NoteRendezvous();
  failed_together = true;
}

void World::RunTogether(const TpContext* context, double timeout,
                        const std::function<void()>& body) {
  const FailureLog::State before = failures_.state();
  failed_together = false;
  try {
    body();
    Rendezvous({context, timeout}, "for the end of a jitted function", {},
               [](Ints /*shapes*/) {});
  } catch (...) {
    failures_.Restore(before);
    if (!failed_together) AnnounceFailure({context, timeout}, CurrentError());
    throw;
  }
}

void World::NoteFailure(const char* message) noexcept {
  if (forks_ != support::ForkCount()) return;  // The lock may be held for ever.
  failures_.Note(message, failed_together);
}

void World::Meet(Deadline deadline) {
  if (!out_of_step_ && !failures_.state().in_doubt) return;
  const auto lock = LockMpi(deadline);
  while (true) {
    std::vector<Announcement> all;
    try {
      all = handshake_.Announce(Announce(Announcement::kMeeting), &deadline);
    } catch (...) {
      failures_.Diverge(rank());
      throw;
    }
    const bool all_ready = !handshake_.Vote(nullptr);
    if (AnyComesFor(all, Announcement::kExit)) return;
    if (all_ready && !AnyComesFor(all, Announcement::kCall)) {
      failures_.Reset();
      out_of_step_ = false;
      return;
    }
    if (all_ready) return failures_.Confirm(all[0].failures);
    // The call of the others has failed, and this rank has not made it.
    failures_.Diverge(rank());
  }
}

void World::AwaitReady() {
  voted_ = true;
  if (const auto refusal = handshake_.Vote(nullptr)) throw Error(*refusal);
  failed_together = false;
}

void World::Transfer(std::vector<Call> calls) {
  if (!any_timeout_) {
    AwaitReady();
    for (const Call& call : calls) call(comm_, nullptr);
    return;
  }
  // Only a nonblocking call can be given up, and MPI wants every rank to make
  // the same kind. The barrier keeps each rank answering pings until all are
  // done.
  calls.emplace_back([](MPI_Comm comm, MPI_Request* request) {
    CheckMpi(MPI_Ibarrier(comm, request));
  });
  AwaitReady();
  unfinished_ = std::move(calls);
  for (const Call& call : unfinished_) {
    MPI_Request request = MPI_REQUEST_NULL;
    call(comm_, &request);
    handshake_.AwaitTransfer(request);
  }
  unfinished_.clear();
}

void World::Leave() {
  const std::lock_guard lock(mutex_);
  left_ = true;
  if (handshake_.lost()) return;
  const Error exited(TP_ABORTED, "has exited");
  const auto leaves = [](const Announcement& each) {
    return each.purpose == Announcement::kExit;
  };
  while (!std::ranges::all_of(handshake_.Announce({}, nullptr), leaves)) {
    handshake_.Vote(&exited);
  }
  handshake_.Vote(nullptr);
}

}  // namespace tp::parallel
