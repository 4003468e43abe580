// Fuzzes the messages between MPI ranks, without MPI. A few ranks relay their
// announcements as in a handshake, and now and then a message is garbled.

#include "plugins/parallel/mpi/announcement.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "tensorplug/plugin.hpp"
#include "tests/fuzz/target.h"

namespace tp::fuzz {
namespace {

using parallel::Announcement;
using parallel::Summary;

std::vector<Announcement> AnyAnnouncements(Choices& in) {
  std::vector<Announcement> all(1 + in.Below(7));
  const size_t width = in.Below(4);
  for (Announcement& each : all) {
    each = {.purpose = Announcement::kCall,
            .signature = "all_gather",
            .shapes = std::vector<int64_t>(width, 2),
            .has_timeout = in.OneIn(8)};
    if (width > 0 && in.OneIn(2)) each.shapes[in.Below(width)] = in.Int();
    if (in.OneIn(4)) each.replicas.push_back({in.Below(3), 1, in.OneIn(4)});
    if (in.OneIn(32)) each.purpose = Announcement::kMeeting;
    if (in.OneIn(32)) each.signature = "all_reduce";
    if (in.OneIn(32)) each.shapes.push_back(1);
    if (in.OneIn(32)) each.failures = 1;
    if (in.OneIn(32)) each.first_failure = "no memory";
  }
  return all;
}

// Whether the relay should find them in agreement.
bool Agree(const std::vector<Announcement>& all) {
  for (const Announcement& a : all) {
    for (const Announcement& b : all) {
      const bool replicas_differ =
          !a.replicas.empty() && !b.replicas.empty() &&
          a.replicas[0].recipe == b.replicas[0].recipe &&
          a.replicas[0].values != b.replicas[0].values;
      if (a.purpose != b.purpose || a.failures != b.failures ||
          a.signature != b.signature || a.shapes.size() != b.shapes.size() ||
          replicas_differ) {
        return false;
      }
    }
  }
  return true;
}

// Overwriting a byte keeps the lengths right, and so gets further than Garble.
void Damage(Choices& in, std::string& message) {
  if (in.OneIn(4)) return in.Garble(message);
  const size_t at = message.size() - 1 - in.Below(message.size());
  message[at] = static_cast<char>(in.OneIn(2) ? in.Byte() : in.Below(4));
}

void Relay(Choices& in, const std::vector<Announcement>& all) {
  const size_t ranks = all.size();
  std::vector<Summary> summaries(all.begin(), all.end());
  bool intact = true;
  for (size_t distance = 1; distance < ranks; distance *= 2) {
    std::vector<std::string> messages(ranks);
    std::ranges::transform(summaries, messages.begin(), &Summary::Encode);
    for (size_t rank = 0; rank < ranks; ++rank) {
      std::string& message = messages[(rank + distance) % ranks];
      if (in.OneIn(12)) {
        Damage(in, message);
        intact = false;
      }
      if (!Worked(Guard([&] { summaries[rank].Append(message); }))) {
        return Require(!intact, "an intact summary is read");
      }
    }
  }
  std::vector<int64_t> shapes;
  for (const Announcement& each : all) {
    shapes.insert(shapes.end(), each.shapes.begin(), each.shapes.end());
  }
  for (size_t rank = 0; rank < ranks; ++rank) {
    Require(!intact || summaries[rank].agree() == Agree(all),
            "every rank learns whether all agree");
    if (!summaries[rank].agree()) continue;
    const Announcement merged = std::move(summaries[rank]).ForAll(rank, ranks);
    Require(!intact || merged.shapes == shapes,
            "every rank learns the shapes of all");
  }
}

}  // namespace

void Fuzz(Choices& in) {
  const std::vector<Announcement> all = AnyAnnouncements(in);
  Relay(in, all);

  std::string message = all[0].Encode();
  if (in.OneIn(2)) Damage(in, message);
  Announcement read;
  Require(Worked(Guard([&] { read = Announcement::Decode(message); }))
              ? read.Encode() == message
              : message != all[0].Encode(),
          "an announcement is read exactly, or is damaged and refused");
}

}  // namespace tp::fuzz
