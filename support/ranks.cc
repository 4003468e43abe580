#include "support/ranks.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <string_view>
#include <utility>

namespace tp::support {
namespace {

// Slurm is last, since it may have started mpirun. Its count reads as
// "4(x2),3".
constexpr std::pair<const char*, const char*> kRankAndCount[] = {
    {"OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
    {"MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE"},
    {"SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"},
};

// The number that a variable starts with, or else -1.
int LeadingNumberOf(const char* variable) {
  const char* value = std::getenv(variable);
  const std::string_view text = value != nullptr ? value : "";
  short number = -1;
  std::from_chars(text.begin(), text.end(), number);
  return number;
}

}  // namespace

RankOnHost LocalRank() {
  for (const auto& [rank_variable, count_variable] : kRankAndCount) {
    const int rank = LeadingNumberOf(rank_variable);
    const int ranks = LeadingNumberOf(count_variable);
    if (rank >= 0 && ranks > 0) return {rank, std::max(ranks, rank + 1)};
  }
  return {};
}

}  // namespace tp::support
