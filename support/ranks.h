// This process's place among those that a launcher such as mpirun started.

#pragma once

namespace tp::support {

struct RankOnHost {
  int rank = 0;   // From 0, among the job's processes on this host.
  int ranks = 1;  // How many those are.
};

// Reads the variables of Open MPI, MPICH, MVAPICH or Slurm, so MPI need not
// have started. Without any of them, the process is alone.
RankOnHost LocalRank();

}  // namespace tp::support
