// The rules between the passes of a list, and the largest set that keeps them. Passes are known by their positions.
#ifndef CORE_COMPILER_CONFLICTS_H_
#define CORE_COMPILER_CONFLICTS_H_

#include <map>
#include <string>
#include <utility>
#include <vector>

namespace tandem::core {

class Rules {
 public:
  // A flag for each pass.
  using Set = std::vector<bool>;

  explicit Rules(int pass_count) : pass_count_(pass_count) {}

  // The first reason given for a pair stays.
  void Order(int earlier, int later, std::string reason);
  void Exclude(int one, int other, std::string reason);

  // Why `earlier` must precede `later`; null if it need not.
  const std::string* WhyBefore(int earlier, int later) const;

  struct Conflict {
    // Empty if there is no conflict.
    std::vector<int> passes;
    std::string reason;
  };
  // Two of `among` that exclude each other, or some whose order goes round in a circle.
  Conflict FindConflict(const Set& among) const;

  // The largest subset without a conflict that has all the passes before `first_optional`, which must have none among
  // themselves. Between sets of one size, earlier passes win.
  Set LargestSet(const Set& among, int first_optional) const;

  // A legal order of a set without a conflict. A pass goes later than it was listed only if a rule makes it.
  std::vector<int> Sorted(const Set& among) const;

 private:
  using Pairs = std::map<std::pair<int, int>, std::string>;

  void Search(Set& kept, int first_optional, int drops_left, Set& best, int& steps_left) const;

  int pass_count_;
  // Keyed by the later pass, then the earlier.
  Pairs orders_;
  Pairs exclusions_;
};

}  // namespace tandem::core

#endif  // CORE_COMPILER_CONFLICTS_H_
