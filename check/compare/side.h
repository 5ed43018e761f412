// One rank's part in one side of a comparison: its model and data, compiled and run as a user would.
#ifndef CHECK_COMPARE_SIDE_H_
#define CHECK_COMPARE_SIDE_H_

#include <memory>
#include <optional>
#include <set>

#include "check/compare/findings.h"
#include "check/messages/trace.h"
#include "check/model/compilation.h"
#include "check/model/feeds.h"

namespace tandem::harness::compare {

// All ranks make the same calls.
class Side {
 public:
  // `print` takes what the job's PassPrinting asks for, and may be null.
  Side(Peers& peers, Role role, Job job, LoadedModel model, std::function<void(const std::string&)> print);

  Role role() const { return role_; }
  const Job& job() const { return job_; }
  const Module& source() const { return model_.module; }
  // The names under which the source's gradients can be fetched.
  Keys GradientNames() const;
  // The *tapped* program is the main one with these gradients fetched too. Call it before the first Prepare.
  void Tap(const Keys& gradients) { gradients_ = gradients; }

  // Makes `step` the current one, and compiles for its feeds if their shapes are new. A fault is one in the ranks'
  // communication, which is matched before anything runs. On the reference side, that is bad input.
  std::optional<Fault> Prepare(int64_t step);
  int64_t step() const { return step_; }
  // The current step's untapped program. The reference side seldom needs it, and compiles it only when asked.
  const Module& module();
  // One of the two programs that is compiled already, for the sake of its variables and its startup program.
  const Module& declared() const { return defers_untapped() ? tapped() : *current_->module; }
  const Module& tapped() const { return current_->tapped; }
  // The keys of the variables that the main program assigns on any rank.
  Keys AssignedVariables() const;
  Tensors feeds() const;
  // Changes the feeds of the current step to those of `feeds` that have their names. The shapes must be the same.
  void ReplaceFeeds(const Attrs& feeds);
  Tensors startup_feeds() const;
  // Compiles for the current step again, with the observers that `observe` adds.
  Compiled Recompile(bool tapped, const std::function<void(CompileOptions&)>& observe) const;

  // These cover all compilations so far, on all ranks. The first two give positions among the job's passes.
  const std::set<int>& changing_passes() const { return changing_; }
  const std::set<int>& inexact_passes() const { return inexact_; }
  const Claim& claim() const { return claim_; }
  bool is_partitioned() const { return is_partitioned_; }

  // Gives the variables after the checkpoint is loaded and the startup program has run.
  Tensors Start();
  // Runs the current step as `tandem run` would. It gives the outputs and all variables.
  Tensors Step(const Tensors& variables);
  // On a device that varies its schedules, makes the next run independent of the last.
  void ScrambleDevice(Program next) const;
  // Tells the launcher that the side is about to run.
  void AnnounceRun() const;
  int64_t temporary_bytes() const { return peers_.executor().statistics().get<int64_t>("temporary_bytes"); }

 private:
  struct Compilation {
    std::optional<Module> module;
    Module tapped;
  };

  // Loading a checkpoint edits the startup program, which has to be there for that.
  bool defers_untapped() const {
    return (role_ == Role::kReference || role_ == Role::kUnsharded) && job_.request.load.empty();
  }
  bool is_other_model() const { return role_ == Role::kTested && !job_.request.against.empty(); }
  std::optional<Fault> CompileChecked(bool tapped, Module& module);
  std::optional<Fault> MatchCommunication(const static_check::Recording& recording);
  void NotePasses(const std::vector<PassReport>& passes);
  void Announce(const std::string& activity, const std::string& pass = "", int64_t step = -1) const;

  Peers& peers_;
  Role role_;
  Job job_;
  LoadedModel model_;
  Feeds source_;
  std::function<void(const std::string&)> print_;
  // Only rank 0 runs the unsharded program.
  bool is_idle_;
  Keys gradients_;

  // There is a compilation for each signature of all ranks' feeds.
  std::map<std::string, Compilation> compilations_;
  Compilation* current_ = nullptr;
  int64_t step_ = -1;
  Attrs feeds_;
  std::set<int> changing_;
  std::set<int> inexact_;
  Claim claim_;
  bool is_partitioned_ = false;
};

}  // namespace tandem::harness::compare

#endif  // CHECK_COMPARE_SIDE_H_
