#ifndef TENSORPLUG_PLUGINS_PARALLEL_MPI_HANDSHAKE_H_
#define TENSORPLUG_PLUGINS_PARALLEL_MPI_HANDSHAKE_H_

#include <mpi.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "plugins/parallel/composite/deadline.h"
#include "plugins/parallel/mpi/announcement.h"
#include "plugins/parallel/mpi/mailbox.h"

namespace tp::parallel {

// The two rounds of small messages before a collective call of MPI, which
// cannot be cancelled, and hangs or garbles data if the ranks disagree. In the
// first round each rank announces its call, and the wait can time out. In the
// second it votes that it is ready, or gives the reason why not. Every rank
// takes part in both whatever fails, so the next handshake finds them in step.
//
// A round is relayed: in step s, rank r passes what it knows to rank r - 2^s,
// so all know of all after log2(ranks) steps. That only shows that all is well.
// A rank that has anything else to say, or wants to know who is late, turns to
// direct messages: it sends its announcement and its vote to every rank. Each
// rank that gets one does the same, and also goes on relaying. A round ends
// when the relay is through, or the direct messages of all ranks are there.
//
// A rank that votes no does not relay the second round. So no rank gets through
// that relay, and each goes on polling until it has the direct votes of all.
class Handshake {
 public:
  // Every rank must call it.
  explicit Handshake(MPI_Comm comm) : mailbox_(comm) {}

  int rank() const { return mailbox_.rank(); }
  int size() const { return mailbox_.size(); }

  // The first round. Returns the announcement of every rank or, if they agree,
  // just one that stands for all, with the shapes of all. If `deadline` ends
  // the wait, this rank has also voted.
  std::vector<Announcement> Announce(const Announcement& own,
                                     Deadline* deadline);
  // The second round. `refusal` is null if this rank is ready. Returns the
  // refusal of the lowest rank that has one.
  std::optional<Error> Vote(const Error* refusal);
  // Both rounds, without waiting.
  void Refuse(const Announcement& own, const Error& refusal);

  // Waits for a collective call of MPI that follows the vote.
  void AwaitTransfer(MPI_Request& request);

  // Once a rank has voted yes it cannot back out, so from then on it waits for
  // as long as all ranks answer. If the first round had a timeout and one falls
  // silent, the wait throws this, and the ranks are out of step for good.
  const std::optional<Error>& lost() const { return lost_; }

 private:
  enum Round : uint8_t { kAnnouncements, kVotes };
  static constexpr int32_t kDirect = -1;  // In place of a step.

  void Begin(const Announcement& own);
  // Starts the next round with this rank's message.
  void Say(std::string message);
  // From now on, sends what this rank says in this handshake to every rank.
  void TurnDirect();
  void Poll();
  // Waits for this rank's vote to be sent, but only briefly, since a receiver
  // may be busy outside MPI.
  void Flush();
  const Mailbox::Messages& Direct(Round round);
  bool HasAllDirect(Round round) { return std::ssize(Direct(round)) == size(); }
  // Passes `summary` round, or for the votes nothing. Returns false if the
  // direct messages were complete first.
  bool Relay(Round round, Summary* summary, Deadline* deadline);
  // The waits of the first round, and of all that follows it.
  void AwaitArrival(const std::function<bool()>& done, Deadline* deadline);
  void AwaitWhileAlive(const std::function<bool()>& done,
                       bool may_sleep = true);
  // Makes every rank that is in a handshake send this one a message.
  void AskWhoIsLate();
  // Votes no, and returns the names of the ranks that have not arrived.
  std::string GiveUp();

  Mailbox mailbox_;
  std::optional<Error> lost_;

  // Of the current handshake.
  uint64_t number_ = 0;
  double timeout_ = 0;
  Clock::time_point start_;
  std::vector<std::string> said_;  // By round.
  bool direct_ = false;
  size_t sent_directly_ = 0;                   // How many of `said_`.
  std::optional<Clock::time_point> asked_at_;  // Of AskWhoIsLate.
};

}  // namespace tp::parallel

#endif  // TENSORPLUG_PLUGINS_PARALLEL_MPI_HANDSHAKE_H_
