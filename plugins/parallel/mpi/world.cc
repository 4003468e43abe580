#include "plugins/parallel/mpi/world.h"

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <string_view>
#include <thread>
#include <utility>

#include "support/fork_count.h"
#include "tensorplug/plugin.hpp"

namespace tp::parallel {
namespace {

using std::chrono::milliseconds;

// Whether this thread's last rendezvous failed, and so did that of every rank.
thread_local bool failed_together = false;

// In the first round a message is an Announcement; a rank that is exiting sends
// an empty one. In the second round a rank that is ready sends an empty
// message, and any other a TpCode in one byte and the reason.
std::string Refusal(TpCode code, std::string_view reason) {
  return static_cast<char>(code) + std::string(reason);
}

// Yields at first, and then sleeps for a small part of the time waited so far.
void Pause(Clock::duration waited) {
  if (waited < milliseconds(5)) {
    std::this_thread::yield();
  } else {
    std::this_thread::sleep_for(
        std::min<Clock::duration>(waited / 32, milliseconds(2)));
  }
}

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

}  // namespace

void CheckMpi(int code) {
  if (code == MPI_SUCCESS) return;
  char text[MPI_MAX_ERROR_STRING] = "";
  int length = 0;
  MPI_Error_string(code, text, &length);
  throw Error(TP_INTERNAL, std::string("MPI failed: ") + text);
}

World& World::Get() {
  static World& world = *new World;
  if (world.forks_ != support::ForkCount()) {
    throw Error(TP_FAILED_PRECONDITION,
                "MPI was started before this process forked");
  }
  return world;
}

World::World() : forks_(support::ForkCount()) {
  CheckRunning(Finalized());
  int started = 0;
  int threads = 0;
  CheckMpi(MPI_Initialized(&started));
  if (started == 0) {
    CheckMpi(
        MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &threads));
  }
  CheckMpi(MPI_Query_thread(&threads));
  any_thread_ = threads >= MPI_THREAD_SERIALIZED;
  CheckMpi(MPI_Comm_dup(MPI_COMM_WORLD, &comm_));
  CheckMpi(MPI_Comm_set_errhandler(comm_, MPI_ERRORS_RETURN));
  CheckMpi(MPI_Comm_rank(comm_, &rank_));
  CheckMpi(MPI_Comm_size(comm_, &size_));
  stale_.resize(size_);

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
  if (started != 0) return;
  // A rank that fails exits without MPI_Finalize, so mpirun ends the job.
  on_exit(
      [](int status, void* state) {
        const World& world = *static_cast<World*>(state);
        if (status == 0 && world.forks_ == support::ForkCount() &&
            !world.left_) {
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

std::vector<Announcement> World::Gather(const Announcement& own,
                                        Deadline& deadline) {
  std::vector<Announcement> all;
  all.reserve(size_);
  for (const auto& message : Round(own.Encode(), &deadline)) {
    all.push_back(Announcement::Decode(message.value_or("")));
  }
  voted_ = false;
  return all;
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
  CheckSameCall(all, rank_);
  try {
    CheckReplicas(all, rank_, replicas);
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
    const std::vector<Announcement> all = Gather(own, deadline);
    try {
      all_shapes = Settle(all, replicas);
      if (all_shapes) body(*all_shapes);
    } catch (...) {
      if (!voted_) {
        const Error error = CurrentError();
        Round(Refusal(error.code(), error.what()));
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
  Send(Announce(Announcement::kFailure).Encode());
  Send(Refusal(error.code(), error.what()));
  for (int peer = 0; peer < size_; ++peer) {
    if (peer != rank_) stale_[peer] += 2;
  }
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
      all = Gather(Announce(Announcement::kMeeting), deadline);
    } catch (...) {
      failures_.Diverge(rank_);
      throw;
    }
    const bool all_ready = std::ranges::count(Round(""), "") == size_;
    if (AnyComesFor(all, Announcement::kExit)) return;
    if (all_ready && !AnyComesFor(all, Announcement::kCall)) {
      failures_.Reset();
      out_of_step_ = false;
      return;
    }
    if (all_ready) return failures_.Confirm(all[0].failures);
    // The call of the others has failed, and this rank has not made it.
    failures_.Diverge(rank_);
  }
}

MPI_Comm World::AwaitReady() {
  voted_ = true;
  const Messages votes = Round("");
  for (size_t rank = 0; rank < votes.size(); ++rank) {
    const std::string vote = votes[rank].value_or("");
    if (vote.empty()) continue;
    throw Error(static_cast<TpCode>(vote[0]),
                RankName(rank) + ": " + vote.substr(1));
  }
  failed_together = false;
  return comm_;
}

void World::Send(std::string message) {
  Outgoing& out = outbox_.emplace_back(Outgoing{
      std::move(message), std::vector<MPI_Request>(size_, MPI_REQUEST_NULL)});
  for (int peer = 0; peer < size_; ++peer) {
    if (peer == rank_) continue;
    CheckMpi(MPI_Isend(out.message.data(), static_cast<int>(out.message.size()),
                       MPI_BYTE, peer, 0, comm_, &out.requests[peer]));
  }
}

bool World::Poll(Messages& messages) {
  bool complete = true;
  for (int peer = 0; peer < size_; ++peer) {
    while (!messages[peer]) {
      int arrived = 0;
      int length = 0;
      MPI_Status status;
      CheckMpi(MPI_Iprobe(peer, 0, comm_, &arrived, &status));
      if (arrived == 0) break;
      CheckMpi(MPI_Get_count(&status, MPI_BYTE, &length));
      std::string message(length, '\0');
      CheckMpi(MPI_Recv(message.data(), length, MPI_BYTE, peer, 0, comm_,
                        MPI_STATUS_IGNORE));
      if (stale_[peer] > 0) {
        --stale_[peer];
      } else {
        messages[peer] = std::move(message);
      }
    }
    complete &= messages[peer].has_value();
  }
  outbox_.remove_if([&](Outgoing& out) {
    int sent = 0;
    CheckMpi(
        MPI_Testall(size_, out.requests.data(), &sent, MPI_STATUSES_IGNORE));
    return sent != 0;
  });
  return complete && outbox_.empty();
}

World::Messages World::Round(const std::string& message, Deadline* deadline) {
  Messages messages(size_);
  messages[rank_] = message;
  Send(message);
  const Clock::time_point start = Clock::now();
  while (!Poll(messages)) {
    if (deadline != nullptr) deadline->Check([&] { return Abandon(messages); });
    Pause(Clock::now() - start);
  }
  return messages;
}

std::string World::Abandon(const Messages& arrived) {
  Send(Refusal(TP_ABORTED, "gave up waiting"));
  std::string absent;
  for (int peer = 0; peer < size_; ++peer) {
    if (peer == rank_) continue;
    stale_[peer] += arrived[peer] ? 1 : 2;
    if (!arrived[peer]) absent += (absent.empty() ? "" : ", ") + RankName(peer);
  }
  return absent.empty() ? "the other ranks" : absent;
}

void World::Leave() {
  const std::lock_guard lock(mutex_);
  left_ = true;
  const auto leaves = [](const auto& message) { return message == ""; };
  while (!std::ranges::all_of(Round(""), leaves)) {
    Round(Refusal(TP_ABORTED, "has exited"));
  }
}

}  // namespace tp::parallel
