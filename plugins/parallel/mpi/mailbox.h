#ifndef TENSORPLUG_PLUGINS_PARALLEL_MPI_MAILBOX_H_
#define TENSORPLUG_PLUGINS_PARALLEL_MPI_MAILBOX_H_

#include <mpi.h>

#include <compare>
#include <cstdint>
#include <list>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace tp::parallel {

// Throws unless `code` is MPI_SUCCESS.
void CheckMpi(int code);
bool IsDone(MPI_Request& request);

// The small messages between ranks. Each is kept under its label until it is
// discarded, so they may come early, late or in any order. Only the constructor
// waits, and messages move only while somebody calls Poll.
class Mailbox {
 public:
  struct Label {
    auto operator<=>(const Label&) const = default;

    uint64_t handshake = 0;  // Its number, from 1 on.
    int32_t round = 0;
    int32_t step = 0;
  };
  using Messages = std::map<int, std::string>;  // By sender.

  // Every rank must call it.
  explicit Mailbox(MPI_Comm comm);

  int rank() const { return rank_; }
  int size() const { return size_; }

  void Send(int peer, Label label, std::string_view message);
  // Whether every message of that round has left this rank.
  bool HasSent(uint64_t handshake, int32_t round) const;
  // Files the messages that have arrived, and answers pings.
  void Poll();
  const Messages& Received(Label label) { return inbox_[label]; }
  void DiscardBefore(uint64_t handshake);

  // Asks every other rank for a sign of life.
  void Ping();
  // The ranks from which nothing has come since then.
  std::vector<int> Silent() const;

 private:
  // A message on its way in or out.
  struct Parcel {
    int peer;
    Label label;  // Only of one on its way out.
    std::string bytes;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  void File(int peer, std::string_view bytes);

  MPI_Comm comm_;
  int rank_ = 0;
  int size_ = 1;
  std::list<Parcel> outgoing_;
  std::list<Parcel> incoming_;
  std::map<Label, Messages> inbox_;
  std::vector<bool> heard_;  // By rank.
};

}  // namespace tp::parallel

#endif  // TENSORPLUG_PLUGINS_PARALLEL_MPI_MAILBOX_H_
