#include "check/reproduce/shrink.h"

#include <algorithm>
#include <chrono>

#include "check/reproduce/edits.h"
#include "tandem/sharding.h"

namespace tandem::harness::reproduce {
namespace {

using Clock = std::chrono::steady_clock;

class Shrinker {
 public:
  Shrinker(const Case& original, const std::function<bool(const Case&)>& fails, double seconds)
      : best_(original), fails_(fails), seconds_(seconds) {}

  std::optional<Shrunk> Run() {
    if (!Try([](Case& c) { Lower(c, "specialise"); })) return std::nullopt;
    ShrinkOptions();
    Try(LowerIds);
    // Small shapes first, since they make all later tries quick.
    ShrinkShapes();
    ShrinkMesh();
    ShrinkProgram();
    // Once the gradients are ops, they can be cut like any others.
    const Case with_markers = best_;
    const bool expanded = HasGradientMarker() && Try([](Case& c) { Lower(c, "gradients"); });
    for (int64_t before = -1; before != successes_;) {
      before = successes_;
      ShrinkProgram();
      ShrinkOptions();
      ShrinkShapes();
      ShrinkMesh();
    }
    if (expanded && is_cut_short_ && CountOps(with_markers) < CountOps(best_)) best_ = with_markers;
    return Shrunk{best_, is_cut_short_};
  }

 private:
  // Keeps the edit if the case still fails.
  bool Try(const std::function<void(Case&)>& edit) {
    is_cut_short_ |= std::chrono::duration<double>(Clock::now() - start_).count() > seconds_;
    if (is_cut_short_) return false;
    try {
      Case candidate = Copy(best_);
      edit(candidate);
      Sweep(candidate);
      for (const Module& module : candidate.modules) module.Verify();
      if (!fails_(candidate)) return false;
      best_ = std::move(candidate);
    } catch (const Error&) {
      return false;
    }
    ++successes_;
    return true;
  }

  // For an edit that may find nothing to do.
  bool TryForFewerOps(const std::function<void(Case&)>& edit) {
    return Try([&](Case& c) {
      edit(c);
      Sweep(c);
      Require(CountOps(c) < CountOps(best_), "it is no smaller");
    });
  }

  bool HasGradientMarker() const {
    return std::ranges::any_of(best_.modules[0].main().ops(), [](Op op) { return op.is("gradient"); });
  }

  void ShrinkOptions() {
    for (auto i = std::ssize(best_.options.passes); i-- > 0 && best_.options.passes.size() > 1;) {
      Try([&](Case& c) { c.options.passes.erase(c.options.passes.begin() + i); });
    }
    for (auto i = std::ssize(best_.options.base_passes); i-- > 0;) {
      Try([&](Case& c) { c.options.base_passes.erase(c.options.base_passes.begin() + i); });
    }
    if (!best_.options.load.empty()) Try([](Case& c) { c.options.load.clear(); });
    for (int64_t steps = 1; steps < best_.options.steps; steps *= 2) {
      Try([&](Case& c) {
        c.options.steps = steps;
        for (std::vector<Attrs>& feeds : c.feeds) feeds.resize(steps);
      });
    }
  }

  void ShrinkShapes() {
    for (const int64_t length : Lengths(best_)) {
      for (const int64_t shorter : std::set<int64_t>{1, 2, 3, 4, length / 2}) {
        if (shorter < 1 || shorter >= length) continue;
        if (Try([&](Case& c) { ShortenDimensions(c, length, shorter); })) break;
      }
    }
  }

  void ShrinkMesh() {
    const std::vector<Mesh> meshes = Meshes(best_.modules[0]);
    if (best_.modules.size() > 1 || meshes.size() != 1) return;
    for (int axis = 0; axis < std::ssize(meshes[0].axes); ++axis) {
      for (int64_t size = 1; size < std::min<int64_t>(meshes[0].sizes[axis], 4); ++size) {
        if (Try([&](Case& c) { ResizeAxis(c, axis, size); })) break;
      }
    }
    if (best_.modules[0].has("pipeline")) Try([](Case& c) { c.modules[0].set("pipeline", {}); });
  }

  void ShrinkProgram() {
    FeedVariables();
    DropTail();
    DropRootsInRuns();
    // From the end, so that each success takes all that led up to the value with it.
    for (const std::string& name : InnerValues(best_)) {
      const auto has_it = [&](const Module& module) { return static_cast<bool>(module.main().Find(name)); };
      if (std::ranges::none_of(best_.modules, has_it)) continue;
      if (Try([&](Case& c) { FeedInstead(c, {name}, false); })) continue;
      if (!TryForFewerOps([&](Case& c) { FeedInstead(c, {name}, true); })) {
        TryForFewerOps([&](Case& c) { Bypass(c, name); });
      }
    }
    TryForFewerOps(StartFromConstants);
  }

  // A fault that waits for a variable to leave zero then shows in the first step.
  void FeedVariables() {
    std::vector<std::string> reads = InnerValues(best_);
    const Module& module = best_.modules[0];
    std::erase_if(reads, [&](const std::string& name) {
      const Value variable = module.FindVariable(name);
      return !variable || !variable.get("trainable", false);
    });
    if (!reads.empty()) Try([&](Case& c) { FeedInstead(c, reads, false); });
  }

  // Bisects for the shortest prefix that fails.
  void DropTail() {
    const auto length = [&] { return std::ranges::count_if(best_.modules[0].main().ops(), Computes); };
    for (int64_t too_short = 0, enough = length(); enough - too_short > 1;) {
      const int64_t middle = (too_short + enough) / 2;
      if (TryForFewerOps([&](Case& c) { KeepPrefix(c, middle); })) {
        enough = std::min<int64_t>(middle, length());
      } else {
        too_short = middle;
      }
    }
  }

  void DropRootsInRuns() {
    for (size_t run = (Roots(best_).size() + 1) / 2; run > 0 && !is_cut_short_; run /= 2) {
      for (size_t first = 0;;) {
        const std::vector<std::string> roots = Roots(best_);
        const size_t last = std::min(first + run, roots.size());
        if (first >= last || last - first == roots.size()) break;
        if (!Try([&](Case& c) { DropRoots(c, {roots.data() + first, roots.data() + last}); })) first = last;
      }
    }
  }

  Case best_;
  const std::function<bool(const Case&)>& fails_;
  const double seconds_;
  const Clock::time_point start_ = Clock::now();
  int64_t successes_ = 0;
  bool is_cut_short_ = false;
};

}  // namespace

std::optional<Shrunk> Shrink(const Case& original, const std::function<bool(const Case&)>& fails, double seconds) {
  return Shrinker(original, fails, seconds).Run();
}

}  // namespace tandem::harness::reproduce
