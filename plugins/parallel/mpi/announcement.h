#ifndef TENSORPLUG_PLUGINS_PARALLEL_MPI_ANNOUNCEMENT_H_
#define TENSORPLUG_PLUGINS_PARALLEL_MPI_ANNOUNCEMENT_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "plugins/parallel/composite/fingerprints.h"

namespace tp::parallel {

inline std::string RankName(size_t rank) {
  return "rank " + std::to_string(rank);
}

// Throws the error for a message that cannot be read, unless it is well formed.
void CheckMessage(bool is_well_formed);

// What a rank tells the others in the first round of a handshake.
struct Announcement {
  enum Purpose : uint8_t {
    kExit,
    kCall,
    kFailure,  // It has failed on the way to a call, and its vote says why.
    kMeeting,  // It is in `synchronize`, to get back in step.
  };

  std::string Encode() const;
  static Announcement Decode(std::string_view message);

  Purpose purpose = kExit;
  uint64_t failures = 0;  // As FailureLog::State has these two.
  std::string first_failure;

  // Of a call.
  std::string signature;
  std::vector<int64_t> shapes;
  std::vector<Fingerprints::Digest> replicas;
  bool has_timeout = false;
};

// The announcements of consecutive ranks, in a size that does not grow with
// their count as long as they agree and their shapes repeat.
class Summary {
 public:
  explicit Summary(Announcement first);

  std::string Encode() const;
  // Adds the encoded summary of the ranks that follow, which are as many as
  // this one has. After the last rank comes the first, and a rank may come
  // twice.
  void Append(std::string_view message);

  // Whether the ranks are in step, have come for the same call, and have no
  // replicated tensor that differs.
  bool agree() const { return agree_; }
  // What `ranks` ranks that agree have announced, with the shapes of each, from
  // rank 0 on. The summary starts at rank `first`.
  Announcement ForAll(size_t first, size_t ranks) &&;

 private:
  static void VisitSummary(auto& summary, auto& visitor);
  // Also checks that `runs_` is well formed.
  int64_t CountRanks() const;

  // That of the first rank, but with the replicas and the timeout of any.
  Announcement merged_;
  bool agree_ = true;
  // For each run of ranks with the same shapes: its length, and those shapes.
  std::vector<int64_t> runs_;
};

// By rank, or only one if they agree.
using Announcements = std::span<const Announcement>;

bool AnyComesFor(Announcements all, Announcement::Purpose purpose);
// Whether the same calls have failed on every rank.
bool AreInStep(Announcements all);
Error OutOfStep(Announcements all);

// Throws unless all make the call that rank `own` makes.
void CheckSameCall(Announcements all, size_t own);
// Throws unless all agree with rank `own` on its replicated tensors.
void CheckReplicas(Announcements all, size_t own,
                   const Fingerprints::Groups& replicas);

}  // namespace tp::parallel

#endif  // TENSORPLUG_PLUGINS_PARALLEL_MPI_ANNOUNCEMENT_H_
