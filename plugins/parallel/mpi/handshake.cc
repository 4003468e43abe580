#include "plugins/parallel/mpi/handshake.h"

#include <algorithm>
#include <chrono>
#include <iterator>
#include <sstream>
#include <thread>
#include <utility>

namespace tp::parallel {
namespace {

using std::chrono::milliseconds;
using Seconds = std::chrono::duration<double>;

// How long a rank that is waiting in a handshake may take to react.
constexpr milliseconds kReplyTime{100};
// Losing a rank ends the job, so it takes at least this much silence, however
// short the timeout.
constexpr Seconds kLeastSilence{5};

// The vote of a rank that is ready is empty. Any other is a TpCode in one byte,
// and the reason.
std::string VoteAgainst(const Error& error) {
  return static_cast<char>(error.code()) + std::string(error.what());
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

std::string RankNames(const std::vector<int>& ranks) {
  std::string names;
  for (const int rank : ranks) {
    names += (names.empty() ? "" : ", ") + RankName(rank);
  }
  return names.empty() ? "the other ranks" : names;
}

}  // namespace

std::vector<Announcement> Handshake::Announce(const Announcement& own,
                                              Deadline* deadline) {
  Begin(own);
  if (deadline != nullptr) timeout_ = deadline->timeout();
  Summary summary(own);
  if (Relay(kAnnouncements, &summary, deadline) && summary.agree()) {
    return {std::move(summary).ForAll(rank(), size())};
  }
  TurnDirect();
  AwaitArrival([&] { return HasAllDirect(kAnnouncements); }, deadline);
  std::vector<Announcement> all;
  for (const auto& [rank, message] : Direct(kAnnouncements)) {
    all.push_back(Announcement::Decode(message));
  }
  return all;
}

std::optional<Error> Handshake::Vote(const Error* refusal) {
  Say(refusal != nullptr ? VoteAgainst(*refusal) : "");
  if (refusal != nullptr) TurnDirect();
  if (refusal == nullptr && Relay(kVotes, nullptr, nullptr)) {
    AwaitWhileAlive([&] { return mailbox_.HasSent(number_, kVotes); });
    return std::nullopt;
  }
  AwaitWhileAlive([&] { return HasAllDirect(kVotes); });
  Flush();
  for (const auto& [rank, vote] : Direct(kVotes)) {
    if (vote.empty()) continue;
    return Error(static_cast<TpCode>(vote[0]),
                 RankName(rank) + ": " + vote.substr(1));
  }
  return std::nullopt;
}

void Handshake::Refuse(const Announcement& own, const Error& refusal) {
  Begin(own);
  Say(VoteAgainst(refusal));
  TurnDirect();
  Flush();
}

void Handshake::Begin(const Announcement& own) {
  mailbox_.DiscardBefore(++number_);
  timeout_ = 0;
  start_ = Clock::now();
  said_.clear();
  sent_directly_ = 0;
  direct_ = false;
  asked_at_.reset();
  Say(own.Encode());
}

void Handshake::Say(std::string message) {
  said_.push_back(std::move(message));
  if (direct_) TurnDirect();
}

void Handshake::TurnDirect() {
  direct_ = true;
  for (; sent_directly_ < said_.size(); ++sent_directly_) {
    const auto round = static_cast<int32_t>(sent_directly_);
    for (int peer = 0; peer < size(); ++peer) {
      mailbox_.Send(peer, {number_, round, kDirect}, said_[round]);
    }
  }
}

void Handshake::Poll() {
  mailbox_.Poll();
  if (!Direct(kAnnouncements).empty()) TurnDirect();
}

void Handshake::Flush() {
  const Clock::time_point start = Clock::now();
  for (Poll(); !mailbox_.HasSent(number_, kVotes); Poll()) {
    const Clock::duration waited = Clock::now() - start;
    if (waited > kReplyTime) return;
    Pause(waited);
  }
}

const Mailbox::Messages& Handshake::Direct(Round round) {
  return mailbox_.Received({number_, round, kDirect});
}

bool Handshake::Relay(Round round, Summary* summary, Deadline* deadline) {
  for (int32_t step = 0; 1 << step < size(); ++step) {
    const Mailbox::Label label = {number_, round, step};
    mailbox_.Send((rank() + size() - (1 << step)) % size(), label,
                  summary != nullptr ? summary->Encode() : "");
    const Mailbox::Messages& relayed = mailbox_.Received(label);
    const auto done = [&] { return !relayed.empty() || HasAllDirect(round); };
    if (round == kAnnouncements) {
      AwaitArrival(done, deadline);
    } else {
      AwaitWhileAlive(done);
    }
    if (relayed.empty()) return false;
    if (summary != nullptr) summary->Append(relayed.begin()->second);
  }
  return true;
}

void Handshake::AwaitArrival(const std::function<bool()>& done,
                             Deadline* deadline) {
  const Clock::time_point start = Clock::now();
  for (Poll(); !done(); Poll()) {
    const Clock::time_point now = Clock::now();
    // By the time that the timeout ends, it must be known who is late.
    if (timeout_ > 0 && now - start_ > Seconds(timeout_ / 2)) AskWhoIsLate();
    if (deadline != nullptr) deadline->Check([&] { return GiveUp(); });
    Pause(now - start);
  }
}

void Handshake::AskWhoIsLate() {
  if (asked_at_) return;
  asked_at_ = Clock::now();
  TurnDirect();
  mailbox_.Ping();
}

std::string Handshake::GiveUp() {
  AskWhoIsLate();
  Say(VoteAgainst({TP_ABORTED, "gave up waiting"}));
  Flush();
  const Clock::time_point end = asked_at_.value_or(start_) + kReplyTime;
  while (!HasAllDirect(kAnnouncements) && Clock::now() < end) {
    std::this_thread::sleep_for(milliseconds(1));
    Poll();
  }
  std::vector<int> absent;
  for (int peer = 0; peer < size(); ++peer) {
    if (!Direct(kAnnouncements).contains(peer)) absent.push_back(peer);
  }
  // An absent rank that answers is itself waiting, in an earlier collective.
  std::vector<int> silent;
  std::ranges::set_intersection(absent, mailbox_.Silent(),
                                std::back_inserter(silent));
  return RankNames(silent.empty() ? absent : silent);
}

void Handshake::AwaitTransfer(MPI_Request& request) {
  AwaitWhileAlive([&] { return IsDone(request); }, /*may_sleep=*/false);
}

void Handshake::AwaitWhileAlive(const std::function<bool()>& done,
                                bool may_sleep) {
  const Clock::time_point start = Clock::now();
  const Seconds silence = std::max(Seconds(timeout_), kLeastSilence);
  Seconds next_ping(timeout_);
  bool pinged = false;
  while (!done()) {
    Poll();
    if (done()) return;
    const Clock::duration waited = Clock::now() - start;
    if (timeout_ > 0 && waited > next_ping) {
      if (pinged && !mailbox_.Silent().empty()) {
        std::ostringstream message;
        message << "no answer from " << RankNames(mailbox_.Silent()) << " for "
                << silence.count()
                << " s in the middle of a collective, so the job cannot go on";
        throw Error(lost_.emplace(TP_DEADLINE_EXCEEDED, message.str()));
      }
      mailbox_.Ping();
      pinged = true;
      next_ping = waited + silence;
    }
    // A transfer moves only while it is polled, so this does not sleep in one.
    Pause(may_sleep ? waited : Clock::duration());
  }
}

}  // namespace tp::parallel
