// One rank's part in one side of a comparison: its model and data, compiled and run as a user would.
#ifndef TESTING_HARNESS_JUDGE_SIDE_H_
#define TESTING_HARNESS_JUDGE_SIDE_H_

#include <memory>
#include <optional>
#include <set>

#include "testing/harness/compilation.h"
#include "testing/harness/feeds.h"
#include "testing/harness/judge/ledger.h"

namespace tandem::harness::judge {

// All ranks make the same calls.
class Side {
 public:
  enum Role : uint8_t {
    kOff,
    kOn,
    // The model with no pass at all, as the other side of the next role.
    kSharded,
    // Rank 0 runs the whole program, and the other ranks run nothing.
    kUnsharded,
  };

  Side(Peers& peers, Progress& progress, Role role, Job job, LoadedModel model);

  const Job& job() const { return job_; }
  const Module& source() const { return model_.module; }
  // The names under which the source's gradients can be fetched.
  Keys GradientNames() const;
  // The tapped program fetches these too. Call it before the first Prepare.
  void Tap(const Keys& gradients) { gradients_ = gradients; }

  // Makes `step` the current one, and compiles for its feeds if their shapes are new. A fault is one in the ranks'
  // communication, which is matched before anything runs. Without the passes, that is an error.
  std::optional<Fault> Prepare(int64_t step);
  int64_t step() const { return step_; }
  // Of the current step. Without the passes, the untapped program is seldom needed, and waits to be compiled until
  // then.
  const Module& module();
  // Either of the two, for its variables and its startup program.
  const Module& declared() const { return defers_untapped() ? tapped() : *current_->module; }
  const Module& tapped() const { return current_->tapped; }
  Tensors feeds() const;
  Tensors startup_feeds() const;
  // Compiles for the current step again, with the observers that `observe` adds.
  Compiled Recompile(bool tapped, const std::function<void(CompileOptions&)>& observe) const;

  // Of all compilations so far, on all ranks. The first two are positions among the job's passes.
  const std::set<int>& changing_passes() const { return changing_; }
  const std::set<int>& inexact_passes() const { return inexact_; }
  Numerics numerics() const { return numerics_; }
  bool is_partitioned() const { return is_partitioned_; }

  // The variables after the checkpoint is loaded and the startup program has run.
  Tensors Start();
  // Runs the current step as `tandem run` would. It gives the outputs and all variables.
  Tensors Step(const Tensors& variables);
  // Makes the next run on `sim` owe nothing to the last.
  void Unsettle(Program next) const;
  // Tells the launcher that the side is about to run.
  void AnnounceRun() const;
  int64_t temporary_bytes() const { return peers_.executor().statistics().get<int64_t>("temporary_bytes"); }

 private:
  struct Variant {
    std::optional<Module> module;
    Module tapped;
  };

  // Loading a checkpoint edits the startup program, which has to be there for that.
  bool defers_untapped() const { return (role_ == kOff || role_ == kUnsharded) && job_.options.load.empty(); }
  std::optional<Fault> CompileVariant(bool tapped, Module& module);
  std::optional<Fault> MatchCommunication(const std::string& recording);
  void NotePasses(const std::vector<PassReport>& passes);
  void Announce(const std::string& phase) const;

  Peers& peers_;
  Progress& progress_;
  Role role_;
  Job job_;
  LoadedModel model_;
  Feeds source_;
  bool is_idle_;
  Keys gradients_;

  // By the shapes of all ranks' feeds.
  std::map<std::string, Variant> variants_;
  Variant* current_ = nullptr;
  int64_t step_ = -1;
  Attrs feeds_;
  std::set<int> changing_;
  std::set<int> inexact_;
  Numerics numerics_ = Numerics::kExact;
  bool is_partitioned_ = false;
};

}  // namespace tandem::harness::judge

#endif  // TESTING_HARNESS_JUDGE_SIDE_H_
