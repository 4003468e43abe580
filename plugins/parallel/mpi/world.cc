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

// In the first round a message is a signature, a null byte and the shapes; a
// rank that is exiting sends an empty one. In the second round a rank that is
// ready sends an empty message, and any other a TpCode in one byte and the
// reason.
std::string Announcement(const std::string& signature, Ints shapes) {
  return signature + '\0' +
         std::string(reinterpret_cast<const char*>(shapes.data()),
                     shapes.size_bytes());
}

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

std::string Rank(size_t rank) { return "rank " + std::to_string(rank); }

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

void World::Rendezvous(Deadline deadline, const std::string& signature,
                       Ints shapes, const std::function<void(Ints)>& body) {
  const auto lock = LockMpi(deadline);
  const std::string head = signature + '\0';
  const size_t bytes = shapes.size_bytes();
  const Messages messages = Round(Announcement(signature, shapes), &deadline);
  voted_ = false;
  try {
    std::vector<int64_t> all(shapes.size() * size_);
    for (size_t rank = 0; rank < messages.size(); ++rank) {
      const std::string message = messages[rank].value_or("");
      if (message.empty()) {
        throw Error(TP_ABORTED, Rank(rank) + " has exited");
      }
      if (!message.starts_with(head) || message.size() != head.size() + bytes) {
        throw Error(TP_INVALID_ARGUMENT,
                    "the ranks disagree: " + Rank(rank_) + " calls " +
                        signature + ", but " + Rank(rank) + " calls " +
                        message.substr(0, message.find('\0')));
      }
      std::copy_n(message.data() + head.size(), bytes,
                  reinterpret_cast<char*>(all.data()) + rank * bytes);
    }
    body(all);
  } catch (...) {
    if (!voted_) {
      const std::unique_ptr<TpError, void (*)(TpError*)> error(
          Guard([] { throw; }), api->error_free);
      Round(Refusal(error->code, error->message));
    }
    throw;
  }
  if (!voted_) AwaitReady();
}

void World::AnnounceFailure(Deadline deadline, const std::string& signature,
                            Ints shapes, const Error& error) {
  const auto lock = LockMpi(deadline);
  Send(Announcement(signature, shapes));
  Send(Refusal(error.code(), error.what()));
  for (int peer = 0; peer < size_; ++peer) {
    if (peer != rank_) stale_[peer] += 2;
  }
}

MPI_Comm World::AwaitReady() {
  voted_ = true;
  const Messages votes = Round("");
  for (size_t rank = 0; rank < votes.size(); ++rank) {
    const std::string vote = votes[rank].value_or("");
    if (vote.empty()) continue;
    throw Error(static_cast<TpCode>(vote[0]),
                Rank(rank) + ": " + vote.substr(1));
  }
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
    if (!arrived[peer]) absent += (absent.empty() ? "" : ", ") + Rank(peer);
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
