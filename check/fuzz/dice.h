// The fuzzer's choices, which come to favour those that make the passes fire. It knows nothing of any pass.
#ifndef CHECK_FUZZ_DICE_H_
#define CHECK_FUZZ_DICE_H_

#include <cstdint>
#include <map>
#include <random>
#include <set>
#include <source_location>
#include <string_view>
#include <tuple>
#include <vector>

namespace tandem::harness::fuzz {

// Each place in the code that draws has a die of its own. An outcome's weight is the square of the share of the cases
// with it in which the passes fired. The more often they fire, the less the shares differ, so variety is not lost.
class Dice {
 public:
  using Place = std::source_location;

  void BeginCase(int64_t seed, int64_t index) {
    std::seed_seq words{seed, seed >> 32, index, index >> 32};
    random_.seed(words);
    thrown_.clear();
  }

  void EndCase(bool fired) {
    for (Face* face : thrown_) {
      ++face->cases;
      face->fired += fired ? 1 : 0;
    }
  }

  // From 0 to count - 1.
  int Draw(size_t count, Place place = Place::current()) {
    constexpr size_t kMostFaces = 16;
    if (count > kMostFaces) return static_cast<int>(random_() % count);
    std::vector<Face>& faces =
        dice_.try_emplace({place.line(), place.column(), count, place.file_name()}, count).first->second;
    uint64_t total = 0;
    for (const Face& face : faces) total += face.weight();
    int outcome = 0;
    for (uint64_t left = random_() % total; left >= faces[outcome].weight();) left -= faces[outcome++].weight();
    thrown_.insert(&faces[outcome]);
    return outcome;
  }

  // For numbers that have no bearing on which passes fire.
  std::mt19937_64& random() { return random_; }

 private:
  struct Face {
    // An outcome that has seldom been drawn gets extra weight, so that it is still tried.
    uint64_t cases = 2;
    uint64_t fired = 2;

    uint64_t weight() const {
      const uint64_t percent = 10 + 100 * fired / cases;
      return percent * percent;
    }
  };

  std::mt19937_64 random_;
  std::map<std::tuple<uint32_t, uint32_t, size_t, std::string_view>, std::vector<Face>> dice_;
  std::set<Face*> thrown_;
};

}  // namespace tandem::harness::fuzz

#endif  // CHECK_FUZZ_DICE_H_
