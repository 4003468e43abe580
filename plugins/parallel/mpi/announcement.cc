#include "plugins/parallel/mpi/announcement.h"

#include <algorithm>

namespace tp::parallel {
namespace {

// Every rank runs this code on the same kind of machine, so a message is plain
// bytes. A list follows its length.
class Writer {
 public:
  template <typename T>
  void Word(const T& word) {
    message.append(reinterpret_cast<const char*>(&word), sizeof word);
  }
  void List(const auto& list) {
    Word(list.size());
    if (list.empty()) return;
    message.append(reinterpret_cast<const char*>(list.data()),
                   std::span(list).size_bytes());
  }

  std::string message;
};

class Reader {
 public:
  explicit Reader(std::string_view message) : rest_(message) {}

  template <typename T>
  void Word(T& word) {
    Read(&word, sizeof word);
  }
  void List(auto& list) {
    size_t size = 0;
    Word(size);
    list.resize(std::min(size, rest_.size()));
    Read(list.data(), std::span(list).size_bytes());
  }

 private:
  void Read(void* to, size_t size) {
    rest_.remove_prefix(rest_.copy(static_cast<char*>(to), size));
  }

  std::string_view rest_;
};

void VisitFields(auto& announcement, auto& visitor) {
  visitor.Word(announcement.purpose);
  visitor.Word(announcement.failures);
  visitor.List(announcement.first_failure);
  visitor.List(announcement.signature);
  visitor.List(announcement.shapes);
  visitor.List(announcement.replicas);
}

}  // namespace

std::string Announcement::Encode() const {
  Writer writer;
  VisitFields(*this, writer);
  return std::move(writer.message);
}

Announcement Announcement::Decode(std::string_view message) {
  Announcement announcement;
  Reader reader(message);
  VisitFields(announcement, reader);
  return announcement;
}

bool AnyComesFor(Announcements all, Announcement::Purpose purpose) {
  return std::ranges::count(all, purpose, &Announcement::purpose) != 0;
}

bool AreInStep(Announcements all) {
  return std::ranges::count(all, all[0].failures, &Announcement::failures) ==
         std::ssize(all);
}

Error OutOfStep(Announcements all) {
  std::string message =
      "a call failed on only some ranks, which may since have skipped "
      "collectives, so these fail until every rank has called synchronize on "
      "the device";
  for (size_t rank = 0; rank < all.size(); ++rank) {
    if (all[rank].first_failure.empty()) continue;
    message += ". On " + RankName(rank) + ": " + all[rank].first_failure;
    break;
  }
  return {TP_ABORTED, message};
}

void CheckSameCall(Announcements all, size_t own) {
  const Announcement& ours = all[own];
  for (size_t rank = 0; rank < all.size(); ++rank) {
    const Announcement& theirs = all[rank];
    if (theirs.signature != ours.signature ||
        theirs.shapes.size() != ours.shapes.size()) {
      throw Error(TP_INVALID_ARGUMENT, "the ranks disagree: " + RankName(own) +
                                           " calls " + ours.signature +
                                           ", but " + RankName(rank) +
                                           " calls " + theirs.signature);
    }
  }
}

void CheckReplicas(Announcements all, size_t own,
                   const Fingerprints::Groups& replicas) {
  for (size_t rank = 0; rank < all.size(); ++rank) {
    for (const Fingerprints::Digest& theirs : all[rank].replicas) {
      const auto found = replicas.find(theirs.recipe);
      if (found == replicas.end()) continue;
      const Fingerprints::Group& group = found->second;
      if (group.digest.count != theirs.count ||
          group.digest.values == theirs.values) {
        continue;
      }
      throw Error(TP_INVALID_ARGUMENT,
                  "the ranks disagree on a replicated tensor: " + group.Text() +
                      " differs between " + RankName(own) + " and " +
                      RankName(rank) +
                      "; give every rank the same data and seeds, or bring in "
                      "what differs with pack");
    }
  }
}

}  // namespace tp::parallel
