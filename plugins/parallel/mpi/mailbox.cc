#include "plugins/parallel/mpi/mailbox.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "plugins/parallel/mpi/announcement.h"
#include "tensorplug/handles.hpp"

namespace tp::parallel {
namespace {

// These belong to no handshake, so their `step` only tells them apart.
constexpr Mailbox::Label kPing = {.step = 1};
constexpr Mailbox::Label kAnswer = {.step = 2};

}  // namespace

void CheckMpi(int code) {
  if (code == MPI_SUCCESS) return;
  char text[MPI_MAX_ERROR_STRING] = "";
  int length = 0;
  MPI_Error_string(code, text, &length);
  throw Error(TP_INTERNAL, std::string("MPI failed: ") + text);
}

bool IsDone(MPI_Request& request) {
  int done = 0;
  CheckMpi(MPI_Test(&request, &done, MPI_STATUS_IGNORE));
  return done != 0;
}

Mailbox::Mailbox(MPI_Comm comm) : comm_(comm) {
  CheckMpi(MPI_Comm_rank(comm_, &rank_));
  CheckMpi(MPI_Comm_size(comm_, &size_));
  // MPI may connect two ranks only at their first message, which then needs
  // both to be inside MPI. A rank that gives up must be able to say so and go.
  constexpr int kGreeting = 1;
  for (int distance = 1; distance < size_; ++distance) {
    CheckMpi(MPI_Sendrecv(nullptr, 0, MPI_BYTE, (rank_ + distance) % size_,
                          kGreeting, nullptr, 0, MPI_BYTE,
                          (rank_ + size_ - distance) % size_, kGreeting, comm_,
                          MPI_STATUS_IGNORE));
  }
  heard_.resize(size_);
}

void Mailbox::Send(int peer, Label label, std::string_view message) {
  std::string bytes(reinterpret_cast<const char*>(&label), sizeof label);
  bytes += message;
  if (peer == rank_) return File(peer, bytes);
  Parcel& parcel =
      outgoing_.emplace_back(Parcel{peer, label, std::move(bytes)});
  CheckMpi(MPI_Isend(parcel.bytes.data(), static_cast<int>(parcel.bytes.size()),
                     MPI_BYTE, peer, 0, comm_, &parcel.request));
}

bool Mailbox::HasSent(uint64_t handshake, int32_t round) const {
  return std::ranges::none_of(outgoing_, [&](const Parcel& parcel) {
    return parcel.label.handshake == handshake && parcel.label.round == round;
  });
}

void Mailbox::Poll() {
  while (true) {
    int arrived = 0;
    int length = 0;
    MPI_Status status;
    CheckMpi(MPI_Iprobe(MPI_ANY_SOURCE, 0, comm_, &arrived, &status));
    if (arrived == 0) break;
    CheckMpi(MPI_Get_count(&status, MPI_BYTE, &length));
    Parcel& parcel = incoming_.emplace_back(
        Parcel{status.MPI_SOURCE, {}, std::string(length, '\0')});
    CheckMpi(MPI_Irecv(parcel.bytes.data(), length, MPI_BYTE, parcel.peer, 0,
                       comm_, &parcel.request));
  }
  incoming_.remove_if([&](Parcel& parcel) {
    if (!IsDone(parcel.request)) return false;
    File(parcel.peer, parcel.bytes);
    return true;
  });
  outgoing_.remove_if([](Parcel& parcel) { return IsDone(parcel.request); });
}

void Mailbox::File(int peer, std::string_view bytes) {
  Label label;
  // Such a message stays, so every later call fails too: it may be for any.
  CheckMessage(bytes.size() >= sizeof label);
  std::memcpy(&label, bytes.data(), sizeof label);
  heard_[peer] = true;
  if (label == kPing) {
    Send(peer, kAnswer, "");
  } else if (label != kAnswer) {
    inbox_[label][peer] = bytes.substr(sizeof label);
  }
}

void Mailbox::DiscardBefore(uint64_t handshake) {
  std::erase_if(inbox_, [&](const auto& entry) {
    return entry.first.handshake < handshake;
  });
}

void Mailbox::Ping() {
  heard_.assign(size_, false);
  for (int peer = 0; peer < size_; ++peer) Send(peer, kPing, "");
}

std::vector<int> Mailbox::Silent() const {
  std::vector<int> ranks;
  for (int peer = 0; peer < size_; ++peer) {
    if (!heard_[peer]) ranks.push_back(peer);
  }
  return ranks;
}

}  // namespace tp::parallel
