// The other states and feeds that a check compares the sides in. Each is something that a user could have given with
// --load and --feed, and each is made from what the user did give. docs/verdicts.md lists them.
#ifndef CHECK_SITUATIONS_SITUATIONS_H_
#define CHECK_SITUATIONS_SITUATIONS_H_

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "check/messages/job.h"
#include "check/model/drawn_feeds.h"
#include "check/model/shard.h"

namespace tandem::harness::situations {

// What a change to an element may depend on. It is the same on every rank that holds the element.
struct Element {
  // Two numbers in [-1, 1). One is the element's own, and its row shares the other. The first two rows always have
  // -0.4 and -1, so that a small tensor too gets the rows that matter most.
  double noise;
  double row_noise;
  // A power of two near the typical size of the tensor's elements.
  double scale;
};
using ElementChange = std::function<double(double x, const Element& element)>;

struct Situation {
  // One of kSituationKinds.
  std::string kind;
  // This tells it from all the others, in words.
  std::string description = {};
  // It changes the floating-point inputs, and the embedding tables, which are the inputs of a model that is fed ids.
  ElementChange inputs = nullptr;
  double weight_factor = 1;
  // The model's counters are set to this. If `own_counter` names one of the tested side's own, only that is set.
  int64_t counter = 70'001;
  std::string own_counter = {};
  int64_t steps = 1;
  // Whether ids are spread over their tables and masks get holes, and whether other integers take any value.
  bool varies_ids = false;
  bool varies_integers = false;
  bool uses_thresholds = false;
  // Whether the inputs have NaN and infinities. The results then count even where they are not finite.
  bool has_non_finite = false;
  // Whether it is among the few that a very large model gets, and that other sizes get.
  bool is_quick = false;

  std::string name() const { return kind + ": " + description; }
};

// What the situations depend on. It must be the same on all ranks.
struct ModelTraits {
  bool has_weights = false;
  bool has_state = false;
  bool has_tables = false;
  bool has_float_inputs = false;
  bool has_ids_or_masks = false;
  bool has_other_integers = false;
  std::vector<Threshold> thresholds = {};
  // The counters that only the tested side has.
  std::set<std::string> own_counters = {};
};

std::vector<Situation> ListSituations(const ModelTraits& traits);

enum class InputKind : uint8_t { kFixed, kFloat, kId, kMask, kInteger };
struct InputTraits {
  InputKind kind;
  InputUse use;
};
// By name, for the inputs of the main program.
std::map<std::string, InputTraits> TraitsOfInputs(const Module& module);

// Equal feeds are changed equally, whatever rank has them.
Attrs VaryFeeds(const Attrs& feeds, const std::map<std::string, InputTraits>& inputs, const Situation& situation,
                const std::vector<Threshold>& thresholds, int64_t seed);

enum class VariableKind : uint8_t {
  kWeight,
  kTable,
  // An optimizer's moments or running statistics, whose signs must stay as they are.
  kState,
};
// Moves a floating-point variable away from where it started, as training would. `is_positive` says that it must stay
// so.
Tensor Aged(const Shard& shard, VariableKind kind, bool is_positive, int64_t seed);
// Applies the situation to a variable that has been aged.
Tensor Varied(const Shard& shard, VariableKind kind, const Situation& situation, int64_t seed);

}  // namespace tandem::harness::situations

#endif  // CHECK_SITUATIONS_SITUATIONS_H_
