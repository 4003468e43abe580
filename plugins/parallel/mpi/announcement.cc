#include "plugins/parallel/mpi/announcement.h"

#include <algorithm>
#include <map>
#include <utility>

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

// Throws unless the message holds exactly what is read.
class Reader {
 public:
  explicit Reader(std::string_view message) : rest_(message) {}

  template <typename T>
  void Word(T& word) {
    Read(&word, sizeof word);
  }
  void Word(bool& flag) {
    uint8_t byte = 0;
    Word(byte);
    CheckMessage(byte <= 1);
    flag = byte == 1;
  }
  void List(auto& list) {
    size_t size = 0;
    Word(size);
    CheckMessage(size <= rest_.size() / sizeof list[0]);
    list.resize(size);
    Read(list.data(), std::span(list).size_bytes());
  }
  void End() const { CheckMessage(rest_.empty()); }

 private:
  void Read(void* to, size_t size) {
    CheckMessage(size <= rest_.size());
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
  visitor.Word(announcement.has_timeout);
}

// Ranks compare the values of replicated tensors that have the same key.
std::pair<uint64_t, uint64_t> KeyOf(const Fingerprints::Digest& digest) {
  return {digest.recipe, digest.count};
}

}  // namespace

void CheckMessage(bool is_well_formed) {
  if (is_well_formed) return;
  throw Error(TP_FAILED_PRECONDITION,
              "cannot read a message from another rank; run the same version "
              "of tensorplug on every rank, on the same kind of machine");
}

std::string Announcement::Encode() const {
  Writer writer;
  VisitFields(*this, writer);
  return std::move(writer.message);
}

Announcement Announcement::Decode(std::string_view message) {
  Announcement announcement;
  Reader reader(message);
  VisitFields(announcement, reader);
  reader.End();
  return announcement;
}

Summary::Summary(Announcement first) : merged_(std::move(first)), runs_{1} {
  runs_.insert(runs_.end(), merged_.shapes.begin(), merged_.shapes.end());
  merged_.first_failure.clear();  // Only ranks that disagree need it.
}

void Summary::VisitSummary(auto& summary, auto& visitor) {
  VisitFields(summary.merged_, visitor);
  visitor.Word(summary.agree_);
  visitor.List(summary.runs_);
}

std::string Summary::Encode() const {
  Writer writer;
  VisitSummary(*this, writer);
  return std::move(writer.message);
}

int64_t Summary::CountRanks() const {
  const size_t stride = merged_.shapes.size() + 1;
  CheckMessage(runs_.size() % stride == 0);
  int64_t ranks = 0;
  for (size_t i = 0; i < runs_.size(); i += stride) {
    CheckMessage(runs_[i] > 0 && runs_[i] <= INT32_MAX);
    ranks += runs_[i];
  }
  return ranks;
}

void Summary::Append(std::string_view message) {
  Summary next({});
  Reader reader(message);
  VisitSummary(next, reader);
  reader.End();
  const Announcement& theirs = next.merged_;
  agree_ = agree_ && next.agree_ && theirs.purpose == merged_.purpose &&
           theirs.failures == merged_.failures &&
           theirs.signature == merged_.signature &&
           theirs.shapes.size() == merged_.shapes.size();
  if (!agree_) return;
  CheckMessage(next.CountRanks() == CountRanks());
  merged_.has_timeout |= theirs.has_timeout;

  std::map<std::pair<uint64_t, uint64_t>, uint64_t> values;
  for (const Fingerprints::Digest& digest : merged_.replicas) {
    values[KeyOf(digest)] = digest.values;
  }
  for (const Fingerprints::Digest& digest : theirs.replicas) {
    const auto [found, is_new] = values.emplace(KeyOf(digest), digest.values);
    if (is_new) merged_.replicas.push_back(digest);
    agree_ &= found->second == digest.values;
  }

  const auto width = std::ssize(merged_.shapes);
  auto rest = next.runs_.begin();
  if (std::equal(runs_.end() - width, runs_.end(), rest + 1)) {
    *(runs_.end() - width - 1) += *rest;
    rest += width + 1;
  }
  runs_.insert(runs_.end(), rest, next.runs_.end());
}

Announcement Summary::ForAll(size_t first, size_t ranks) && {
  const size_t width = merged_.shapes.size();
  merged_.shapes.resize(ranks * width);
  int64_t* run = runs_.data();
  for (size_t i = 0; i < ranks; ++i) {
    if (*run == 0) run += width + 1;
    --*run;
    std::copy_n(run + 1, width,
                merged_.shapes.data() + (first + i) % ranks * width);
  }
  return std::move(merged_);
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
