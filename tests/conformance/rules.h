// The numbered rules of the ABI, which docs/abi.md explains.

#ifndef TENSORPLUG_TESTS_CONFORMANCE_RULES_H_
#define TENSORPLUG_TESTS_CONFORMANCE_RULES_H_

namespace tp::conformance {

// A number is never reused for another rule.
struct Rule {
  const char* number;
  const char* text;
};

// clang-format off
inline constexpr Rule
    kLoads = {"1.1", "The file loads and gives a valid table."},
    kStandsAlone = {"1.2", "A plugin imports nothing from the runtime."},
    kOlderRuntime = {"1.3", "The entry survives a runtime that is too old for it."},
    kLongerStructs = {"1.4", "A newer runtime and its longer structs are accepted."},
    kOpens = {"1.5", "A device opens, describes itself, closes and opens again."},
    kOrdinals = {"1.6", "Every ordinal works as the first does."},

    kNoCrash = {"2.1", "A plugin does not end the process."},
    kNoHang = {"2.2", "Every hook returns."},
    kFailsCleanly = {"2.3", "What cannot be done is an error, and the device stays usable."},

    kFreesOnce = {"3.1", "A payload is freed by deallocate, and only there."},
    kReleases = {"3.2", "All that a device retains or allocates is released."},
    kFailureLeaksNothing = {"3.3", "A failed call leaves nothing behind."},
    kMemoryFigures = {"3.4", "The memory figures follow the live tensors."},

    kRoundTrip = {"4.1", "Copies keep every byte, for every dtype and size."},
    kHostBorrowed = {"4.2", "copy_to_device is done with the host bytes on return."},
    kHostBounds = {"4.3", "copy_from_device writes only the tensor's bytes."},
    kPeerCopy = {"4.4", "A copy between devices is exact and independent."},
    kSummary = {"4.5", "summarize gives UTF-8 text and changes nothing."},
    kReadRange = {"4.6", "read_range gives the bytes of the range, and no others."},
    kWriteRange = {"4.7", "write_range changes the range alone, after the queued work."},
    kFlat = {"4.8", "A flat payload serves a tensor of any shape of its size."},

    kFillsSlot = {"5.1", "A kernel gives a result of the right shape, or declines."},
    kValues = {"5.2", "Results are within the op's tolerance."},
    kSpecialValues = {"5.3", "NaN, infinities, signed zeros and extreme values are respected."},
    kInputsUnchanged = {"5.4", "A kernel writes to no input that was not donated."},
    kDonation = {"5.5", "Donating an input does not change the result."},
    kOwnMemory = {"5.6", "A kernel writes nothing outside its results."},
    kSubBuffers = {"5.7", "A view keeps its memory alive, and shares none if the device says so."},
    kNarrowIndices = {"5.8", "A device that asks for int32 indices reads and writes them as such."},

    kStrides = {"6.1", "A strided device honours strides and offsets."},
    kAssignInPlace = {"6.2", "A strided device assigns in place, overlapping or not."},

    kOrder = {"7.1", "Work happens in order, and a read waits for it."},
    kKeepsAlive = {"7.2", "A payload lives until the work that uses it is done."},
    kDeferredErrors = {"7.3", "A late failure fails what depends on it, and nothing else."},
    kThreads = {"7.4", "Hooks work on any thread, and at once if the device says so."},
    kFork = {"7.5", "A fork-safe device works in the child of a fork."},
    kTimings = {"7.6", "A device reports the time of each call that is profiled."},

    kExport = {"8.1", "An export points at the tensor's finished values."},
    kImport = {"8.2", "An import shares the producer's memory."},
    kDeleter = {"8.3", "An import's deleter is called once, after its last use."},

    kPackUnpack = {"9.1", "unpack gives the parts that were packed."},
    kPerComponent = {"9.2", "An op applies to each component's own part."},
    kCollectives = {"9.3", "A collective combines all the components, and processes fail together."},
    kPassesContext = {"9.4", "A hook passes its context on to the runtime."},
    kPeerCollective = {"9.5", "The collective hook gives every device its result."},
    kShard = {"9.6", "A split tensor is the whole one, and unpack gives its pieces."},

    kCompiles = {"10.1", "supports and compile take a program, or decline with a reason."},
    kProgramValues = {"10.2", "Every run of a program gives the results of its ops."},
    kProgramMemory = {"10.3", "A run changes no earlier result, and no argument that it does not replace."},
    kReplaces = {"10.4", "Replacing an argument does not change the results."},
    kProgramErrors = {"10.5", "A failed run names its node, and says if it overwrote an argument."},
    kProgramText = {"10.6", "An executable's text is UTF-8, and its plan changes no tensor."};
// clang-format on

}  // namespace tp::conformance

#endif  // TENSORPLUG_TESTS_CONFORMANCE_RULES_H_
