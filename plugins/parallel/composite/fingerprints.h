#ifndef TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_FINGERPRINTS_H_
#define TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_FINGERPRINTS_H_

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <unordered_map>

#include "tensorplug/handles.hpp"

namespace tp::parallel {

// Adds a word to a hash. The order of the words matters.
inline uint64_t MixHash(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * 0x9e3779b97f4a7c15 + 1;
  return hash ^ hash >> 29;
}

// Lets processes check, without sending elements, that the tensors which they
// call replicated are the same in all of them.
//
// Until it has been compared, each such tensor has two hashes. `recipe` covers
// the ops and dtypes that led to it. `values` covers the host data, shapes and
// attributes that went into those ops. At the next rendezvous, processes that
// hold equally many tensors of one recipe must agree on their values. So work
// that only some processes do is no error, and neither is a temporary such as
// the `n` in `x / n`. An array that was copied from the host is compared even
// if it has since been freed.
//
// A number from the host may differ between processes if it was combined with a
// tensor that is not replicated. Such a number is never compared itself. It
// keeps its hashes for as long as it lives, and passes them on to any
// replicated tensor that is computed from it.
//
// Any thread may use it.
class Fingerprints {
 public:
  // The tensors of one recipe, as other processes are told of them.
  struct Digest {
    uint64_t recipe = 0;
    uint64_t count = 0;
    uint64_t values = 0;
  };
  struct Group {
    // Names the tensors for a message, as "a result of add in float32".
    std::string Text() const;

    Digest digest;
    const char* op = nullptr;  // Null for a copy from the host.
    DLDataType dtype{};
  };
  using Groups = std::map<uint64_t, Group>;  // By recipe.

  // These are called once the results have their payloads.
  void NoteUpload(const TpTensor& result, const void* host);
  void NoteOp(const TpCall& call);
  void NoteProgram(const TpProgram& program, const TpCall& call);
  void Forget(const void* payload);

  // Returns the hashes of the tensors that have not yet passed a comparison.
  Groups Peek();
  // Says that the processes agree on what the last Peek returned.
  void Clear();
  // Drops the hashes that the last Peek kept for arrays copied from the host.
  // Those arrays may be gone, so a difference between them can be reported but
  // never mended.
  void ClearArrays();

  // How many uploads, ops and programs it was told of.
  uint64_t calls() const { return calls_; }

 private:
  struct Fingerprint {
    uint64_t recipe = 0;
    uint64_t values = 0;
    const char* op = nullptr;
    DLDataType dtype{};
    bool is_number = false;  // It is 0-d, and came from the host.
    bool is_exempt = false;  // A number that was combined with differing parts.
    bool is_peeked = false;
  };

  static void AddTo(Groups& groups, const Fingerprint& print);
  static void Merge(Groups& groups, const Groups& more);
  static Fingerprint Start(const TpOp& op, std::span<const TpAttr> attrs);
  static void Absorb(Fingerprint& print, const Fingerprint& input);
  // These three need the lock.
  Fingerprint Find(const TpTensor* tensor) const;
  void Keep(const TpTensor& result, Fingerprint print);
  void ExemptNumbers(const TpCall& call);

  std::atomic<uint64_t> calls_ = 0;
  std::mutex mutex_;
  std::unordered_map<const void*, Fingerprint> live_;  // By payload.
  Groups arrays_;                                      // Since the last Peek.
  Groups peeked_arrays_;
};

}  // namespace tp::parallel

#endif  // TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_FINGERPRINTS_H_
