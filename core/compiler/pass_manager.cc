#include "core/compiler/pass_manager.h"

#include <algorithm>
#include <chrono>
#include <tuple>

#include "core/base/context.h"
#include "core/base/suggest.h"
#include "core/compiler/specialise.h"
#include "core/device/device.h"
#include "core/format/format.h"
#include "core/ir/verifier.h"
#include "core/registry/options.h"
#include "core/registry/registry.h"

namespace tandem::core {
namespace {

class Stages {
 public:
  Stages() {
    for (const Registration& stage : Registrations(TDM_INTERFACE_STAGE)) {
      const char* after = static_cast<const TdmStage*>(stage.entry)->after;
      const int index = InContext([&] { return Str("the stage '", stage.name, "'"); }, [&] { return Index(after); });
      names_.insert(names_.begin() + index + 1, stage.name);
    }
  }

  int Index(const std::string& name) const {
    const auto found = std::find(names_.begin(), names_.end(), name);
    if (found == names_.end()) Fail(Code::kInvalidArgument, "no stage is called '", name, "'", Suggest(name, names_));
    return static_cast<int>(found - names_.begin());
  }
  const std::string& name(int index) const { return names_[index]; }
  int last() const { return static_cast<int>(names_.size()) - 1; }
  // -1 if the module has been through none.
  int Reached(const Module& module) const {
    return module.attrs().has("stage") ? Index(module.attrs().get<std::string>("stage")) : -1;
  }

 private:
  std::vector<std::string> names_ = {"specialise", "forward",   "gradients", "global",
                                     "complete",   "partition", "per-rank",  "plan"};
};

struct Scheduled {
  std::string name;
  const TdmPass* pass;
  int stage;
  // Among the user's passes, or -1.
  int index;
  Attrs options;
  // The plugin of a required pass.
  std::string file = {};
};

Scheduled Schedule(std::string_view spec, int index, const Stages& stages) {
  const size_t colon = spec.find(':');
  const std::string name(spec.substr(0, colon));
  const auto& pass = GetRegistered<TdmPass>(TDM_INTERFACE_PASS, name);
  const std::string subject = Str("the pass '", name, "'");
  Require(index < 0 || pass.required == 0, subject, " is part of every compilation, and cannot be asked for");
  return {name, &pass, InContext([&] { return subject; }, [&] { return stages.Index(pass.stage); }), index,
          ParseOptions(subject, {pass.options, static_cast<size_t>(pass.option_count)},
                       colon == std::string_view::npos ? "" : spec.substr(colon + 1))};
}

std::vector<Scheduled> SchedulePasses(const std::vector<std::string>& specs, const Stages& stages, int reached,
                                      int stop) {
  std::vector<Scheduled> passes;
  for (const std::string& spec : specs) {
    const Scheduled& added = passes.emplace_back(Schedule(spec, static_cast<int>(passes.size()), stages));
    Require(added.stage <= stop, "the pass '", added.name, "' runs in the stage '", added.pass->stage,
            "', but compilation stops after '", stages.name(stop), "'");
    if (added.stage >= reached) continue;
    Fail(Code::kInvalidArgument, "the pass '", added.name, "' runs in the stage '", added.pass->stage,
         "', but the module has already been through '", stages.name(reached), "'; start from the original model");
  }
  std::vector<Registration> registered = Registrations(TDM_INTERFACE_PASS);
  std::sort(registered.begin(), registered.end(), [](const auto& a, const auto& b) { return a.name < b.name; });
  for (const Registration& registration : registered) {
    if (static_cast<const TdmPass*>(registration.entry)->required == 0) continue;
    Scheduled required = Schedule(registration.name, -1, stages);
    required.file = registration.file;
    if (required.stage > reached && required.stage <= stop) passes.push_back(std::move(required));
  }
  std::stable_sort(passes.begin(), passes.end(), [](const Scheduled& a, const Scheduled& b) {
    return std::tie(a.stage, a.pass->order) < std::tie(b.stage, b.pass->order);
  });
  return passes;
}

int LastStage(const std::string& stop_after, const std::vector<std::string>& specs, const Stages& stages) {
  if (stop_after != "last-pass") return stop_after.empty() ? stages.last() : stages.Index(stop_after);
  int last = 0;
  for (const std::string& spec : specs) last = std::max(last, Schedule(spec, 0, stages).stage);
  return last;
}

int RanksInMeshes(const Module& module) {
  int count = 1;
  for (const auto& mesh : module.attrs().get<Attrs>("meshes", {})) {
    for (const int rank : mesh.second.AsDict().get<std::vector<int>>("ranks")) count = std::max(count, rank + 1);
  }
  return count;
}

void SetRank(Module& module, const Attrs& options, bool bound_to_rank) {
  AttrTable& attrs = module.attrs();
  for (const auto& [name, fallback] : {std::pair("rank", 0), std::pair("world_size", RanksInMeshes(module))}) {
    const int own = attrs.get(name, options.get(name, fallback));
    const int wanted = options.get(name, own);
    Require(!bound_to_rank || own == wanted, "the module is a per-rank program with ", name, " ", own,
            ", but is used with ", name, " ", wanted);
    attrs.set(name, wanted);
  }
}

// Where each output's shard lies in the whole. A pass that only routes an output through a new op need not know of it.
class OutputLayouts {
 public:
  explicit OutputLayouts(Module& module) : main_(module.main()) {
    for (const Op* op = main_.first(); op != nullptr; op = op->next()) {
      if (op->kind() != OpKind::kOutput || !op->operands()[0]->attrs().has("offsets")) continue;
      layouts_[op->symbol()] = {op->operands()[0]->type().shape, op->operands()[0]->attrs().entries()};
    }
  }

  void RestoreLost() const {
    for (const Op* op = main_.first(); op != nullptr && !layouts_.empty(); op = op->next()) {
      const auto found = op->kind() == OpKind::kOutput ? layouts_.find(op->symbol()) : layouts_.end();
      if (found == layouts_.end()) continue;
      Value& value = *op->operands()[0];
      if (value.attrs().has("offsets") || value.type().shape != found->second.first) continue;
      for (const char* name : {"shard", "global_shape", "offsets"})
        value.attrs().set(name, found->second.second.attr(name));
    }
  }

 private:
  Program& main_;
  absl::flat_hash_map<std::string, std::pair<Shape, Attrs>> layouts_;
};

// `verified_edits` is the module's count of edits when it was last verified. If it is null, verifying is left for
// later.
Attrs RunPass(const Scheduled& scheduled, Module& module, const Attr& target, uint64_t* verified_edits) {
  const auto start = std::chrono::steady_clock::now();
  TANDEM_LOG(1, "Running the pass ", scheduled.name);
  // Edits can cancel out, and for a user's pass that decides between `same` and `untested`.
  const std::string before = scheduled.index < 0 ? "" : PrintText(module);
  const uint64_t edits = module.edits();
  const auto layouts = scheduled.index < 0 ? std::nullopt : std::optional<OutputLayouts>(module);
  const Attr options = scheduled.options;
  TdmPassRun run{TDM_END_OF(TdmPassRun, numerics), module.handle(), options.c(), target.c(), scheduled.pass->numerics};
  InContext([&] { return Str("the pass '", scheduled.name, "'"); },
            [&] { ThrowIfError(scheduled.pass->run(scheduled.pass->data, &run)); });
  if (verified_edits != nullptr && std::exchange(*verified_edits, module.edits()) != module.edits()) {
    InContext([&] { return Str("the pass '", scheduled.name, "' left an invalid program"); }, [&] { Verify(module); });
  }
  bool changed = module.edits() != edits;
  if (changed) {
    if (layouts) layouts->RestoreLost();
    changed = scheduled.index < 0 || PrintText(module) != before;
    TANDEM_LOG(3, "After the pass ", scheduled.name, ":\n", PrintText(module));
  }
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return {{"name", scheduled.name}, {"stage", scheduled.pass->stage}, {"index", scheduled.index},
          {"changed", changed},     {"numerics", run.numerics},       {"seconds", elapsed.count()}};
}

Attr DescribeTarget(const Attrs& options) {
  auto device = options.get<std::string>("device", "");
  auto communicator = options.get<std::string>("communicator", "");
  if (device.empty()) device = HostDeviceName();
  if (communicator.empty() && !device.empty()) communicator = GetDeviceEntry(device).default_communicator;
  return Attrs{{"device", device}, {"communicator", communicator}};
}

}  // namespace

std::vector<Attrs> CompileInPlace(Module& module, const Attrs& options) {
  const Stages stages;
  const int reached = stages.Reached(module);
  const auto specs = options.get<std::vector<std::string>>("passes", {});
  const int stop = std::max(reached, LastStage(options.get<std::string>("stop_after", ""), specs, stages));
  const std::vector<Scheduled> passes = SchedulePasses(specs, stages, reached, stop);
  const Attr target = DescribeTarget(options);

  SetRank(module, options, reached >= stages.Index("partition") || module.attrs().get("per_rank", false));
  Verify(module);
  if (options.has("fetches")) SetFetches(module.main(), options.get<std::vector<std::string>>("fetches"));
  BindFeedShapes(module.program(TDM_STARTUP), {});
  BindFeedShapes(module.main(), options.get<Attrs>("feed_shapes", {}));

  std::vector<Attrs> reports;
  reports.reserve(passes.size());
  uint64_t verified_edits = module.edits();
  for (size_t i = 0; i < passes.size(); ++i) {
    // What one of a plugin's required passes hands straight to another is that plugin's own affair.
    const bool hands_on = !passes[i].file.empty() && i + 1 < passes.size() && passes[i + 1].file == passes[i].file;
    reports.push_back(RunPass(passes[i], module, target, hands_on ? nullptr : &verified_edits));
  }
  module.attrs().set("stage", stages.name(stop));
  return reports;
}

void ReopenLastStage(Module& module) { module.attrs().set("stage", "per-rank"); }

bool IsCompiled(const Module& module) {
  const Stages stages;
  return stages.Reached(module) == stages.last();
}

}  // namespace tandem::core
