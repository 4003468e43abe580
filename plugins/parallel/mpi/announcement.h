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

// What a rank tells the others in the first round of a rendezvous.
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
};

using Announcements = std::span<const Announcement>;  // By rank.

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
