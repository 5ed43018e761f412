#include "check/model/annotations.h"

#include <fnmatch.h>

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "check/model/model_source.h"
#include "core/base/suggest.h"
#include "tandem/ops/nn.h"
#include "tandem/ops/reduce.h"
#include "tandem/optimizers.h"

namespace tandem::harness {
namespace {

// The names that `--loss` adds.
constexpr const char* kLoss = "loss";
constexpr const char* kLabels = "labels";

// The mesh of the command line, or else the model's first.
std::optional<Mesh> MainMesh(const Module& module) {
  const std::vector<Mesh> meshes = Meshes(module);
  const auto named = std::find_if(meshes.begin(), meshes.end(), [](const Mesh& mesh) { return mesh.name == "mesh"; });
  if (meshes.empty()) return std::nullopt;
  return named == meshes.end() ? meshes.front() : *named;
}

bool Matches(const std::string& glob, const std::string& name) {
  return name == glob || fnmatch(glob.c_str(), name.c_str(), 0) == 0;
}

void ApplyShard(const Module& module, const std::string& flag) {
  const size_t equals = flag.rfind('=');
  Require(equals != std::string::npos, "a sharding is NAME=AXIS,_,..., not '", flag, "'");
  const std::string pattern = flag.substr(0, equals);
  const std::optional<Mesh> mesh = MainMesh(module);
  Require(mesh.has_value(), "cannot shard '", pattern, "' without a mesh; give --mesh or --ranks");
  std::vector<std::string> dims = absl::StrSplit(flag.substr(equals + 1), ',', absl::SkipWhitespace());
  for (std::string& dim : dims) absl::StripAsciiWhitespace(&dim);

  std::vector<std::string> names;
  bool matched = false;
  const auto offer = [&](const std::string& name, Value value) {
    names.push_back(name);
    if (!Matches(pattern, name)) return;
    Require(std::ssize(dims) == value.rank(), "cannot shard '", name, "' of type ", value.type(), " as ", dims,
            ": give an axis or _ for each of its ", value.rank(), " dimensions");
    ShardTensor(value, *mesh, dims);
    matched = true;
  };
  for (const Op input : InputsOf(module.main())) offer(input.get<std::string>("name"), input.result());
  for (const Value variable : module.variables()) {
    for (const std::string& name : NamesOf(variable)) offer(name, variable);
  }
  if (const Value value = module.main().Find(pattern); value && !matched) offer(pattern, value);
  if (!matched)
    Fail(Code::kInvalidArgument, "cannot shard '", pattern, "': no tensor has that name",
         core::Suggest(pattern, names));
}

std::vector<Sharding> Annotations(const Module& module) {
  std::vector<Sharding> shardings;
  const auto add = [&](const Values& values) {
    for (const Value value : values) {
      if (value.has("shard")) shardings.push_back(value.get<Sharding>("shard"));
    }
  };
  add(module.variables());
  for (const Program program : module.programs()) {
    for (Op op = program.first(); op; op = op.next()) add(op.results());
  }
  return shardings;
}

std::set<std::string> UsedAxes(const Module& module) {
  std::set<std::string> used;
  for (const Sharding& sharding : Annotations(module)) {
    used.insert(sharding.partial.begin(), sharding.partial.end());
    for (const AxisNames& axes : sharding.dims) used.insert(axes.begin(), axes.end());
  }
  if (module.has("pipeline")) used.insert(module.get<Attrs>("pipeline").get<std::string>("axis", "pp"));
  return used;
}

// A global program slices one feed, so giving each rank another would drop rows in silence.
void ApplyPerRankFeeds(const Module& module, const Job& job) {
  const std::vector<std::string>& feeds = job.request.feeds;
  const bool is_per_rank = std::ranges::any_of(feeds, IsPerRank) || job.request.batches.size() > 1;
  if (job.world_size == 1 || !is_per_rank || IsWrittenPerRank(module)) return;
  Require(
      Annotations(module).empty() && !module.has("pipeline") && TrainedValue(job.request).empty(),
      "a feed with {rank} is for programs that are written per rank; give a sharded or trained model the whole batch");
  module.set("per_rank", true);
}

// An input with an annotation may well be a weight, so one is split only if there is no other.
void SplitBatchByDefault(const Module& module) {
  const std::optional<Mesh> mesh = MainMesh(module);
  if (!mesh || mesh->AxisIndex("dp") < 0 || IsWrittenPerRank(module) || UsedAxes(module).contains("dp")) return;
  const auto is_settled = [&](const Sharding& sharding) { return sharding.mesh != mesh->name || module.has("stage"); };
  if (std::ranges::any_of(Annotations(module), is_settled)) return;
  std::vector<Op> inputs = InputsOf(module.main());
  std::erase_if(inputs, [](Op input) { return input.result().rank() == 0; });
  bool has_split = false;
  for (const Op input : inputs) {
    if (input.result().has("shard")) continue;
    std::vector<std::string> dims(input.result().rank(), "_");
    dims[0] = "dp";
    ShardTensor(input.result(), *mesh, dims);
    has_split = true;
  }
  if (has_split || inputs.empty()) return;
  auto sharding = inputs[0].result().get<Sharding>("shard");
  if (sharding.dims.empty()) return;
  sharding.dims[0].insert(sharding.dims[0].begin(), "dp");
  inputs[0].result().set("shard", sharding.ToAttr());
}

void WarnOfUnusedAxes(const Module& module) {
  const std::optional<Mesh> mesh = MainMesh(module);
  if (!mesh || IsWrittenPerRank(module)) return;
  const std::set<std::string> used = UsedAxes(module);
  for (const std::string& axis : mesh->axes) {
    if (used.contains(axis) || mesh->AxisSize(axis) == 1) continue;
    TANDEM_LOG(TDM_LOG_WARNING, "Nothing is split over the axis '", axis,
               "', so the ranks along it repeat each other's work; see --shard and --cut");
  }
}

void ApplyPipeline(const Module& module, const RunOptions& options) {
  if (options.cuts.empty() && options.micro_batches == 0 && options.schedule.empty()) return;
  auto pipeline = module.get<Attrs>("pipeline", {{"axis", "pp"}, {"cuts", options.cuts}});
  if (!options.cuts.empty()) pipeline.set("cuts", options.cuts);
  if (options.micro_batches != 0) pipeline.set("micro_batches", options.micro_batches);
  if (!options.schedule.empty()) pipeline.set("schedule", options.schedule);
  module.set("pipeline", pipeline);
}

// The output, or else the value, of that name; for "", the first output.
Value FindForTraining(const Module& module, const std::string& name) {
  std::vector<std::string> outputs;
  for (const Op op : module.main().ops()) {
    if (op.is("output") && (outputs.emplace_back(op.get<std::string>("name")) == name || name.empty())) {
      return op.operand(0);
    }
  }
  const Value value = module.main().Find(name);
  Require(static_cast<bool>(value), "cannot train on '", name, "': the model has no output or value of that name",
          core::Suggest(name, outputs));
  return value;
}

// The mean over the positions whose label is not -100, as in PyTorch.
Value MeanCrossEntropy(Value logits, Value labels) {
  const Value is_ignored = Equal(labels, Scalar(labels, -100));
  const Value losses = CrossEntropy(logits, Select(is_ignored, Scalar(labels, 0), labels));
  const Value total = Sum(Select(is_ignored, Scalar(losses, 0), losses));
  return total / Sum(Cast(Not(is_ignored), losses.dtype()));
}

void Freeze(const Module& module, const std::string& glob) {
  std::vector<std::string> names;
  bool matched = false;
  for (const Value variable : module.variables()) {
    for (const std::string& name : NamesOf(variable)) {
      if (!Matches(glob, names.emplace_back(name))) continue;
      variable.set("trainable", {});
      matched = true;
    }
  }
  if (!matched) {
    Fail(Code::kInvalidArgument, "cannot freeze '", glob, "': no variable has that name", core::Suggest(glob, names));
  }
}

void ApplyTraining(const Module& module, const RunOptions& options) {
  const std::string trained = TrainedValue(options);
  Require(!trained.empty() || options.frozen.empty(), "--freeze needs --train LOSS");
  if (trained.empty()) return;
  for (const std::string& glob : options.frozen) Freeze(module, glob);
  const Value loss = FindForTraining(module, trained);
  Require(Compatible(loss.shape(), Shape(loss.rank(), 1)), "cannot train on '", trained, "' of type ", loss.type(),
          ", which is no scalar; name a loss, or attach one with --loss cross_entropy or --loss mse");
  Minimize(loss, options.optimizer);
}

// A fetch of a tied weight's other name, or of its gradient, becomes an output.
void AddFetchedAliases(const Module& module, const RunOptions& options) {
  const Program main = module.main();
  for (const std::string& fetch : std::set(options.fetches.begin(), options.fetches.end())) {
    for (const Value variable : module.variables()) {
      for (const std::string& alias : variable.get<std::vector<std::string>>("aliases", {})) {
        if (!fetch.starts_with(alias) || main.Find(fetch)) continue;
        if (const Value value = main.Find(variable.name() + fetch.substr(alias.size()))) main.Output(fetch, value);
      }
    }
  }
}

}  // namespace

std::string DescribeTraining(const Module& module, const RunOptions& options) {
  constexpr size_t kMostNamed = 8;
  if (TrainedValue(options).empty()) return "";
  std::set<std::string> updated;
  for (const Op op : module.main().ops()) {
    if (op.is("assign") && op.get<std::string>("role", "") == "update") updated.insert(op.get<std::string>("name"));
  }
  int64_t trained = 0;
  std::vector<std::string> left;
  for (const Value variable : module.variables()) {
    if (updated.contains(variable.name())) {
      trained += variable.get("trainable", false) ? 1 : 0;
    } else if (IsFloat(variable.dtype())) {
      left.push_back(variable.name());
    }
  }
  const std::string text = Str("Training ", trained, trained == 1 ? " tensor" : " tensors");
  if (left.empty()) return text + ", and leaving none.";
  const size_t count = left.size();
  left.resize(std::min(count, kMostNamed));
  return Str(text, ", and leaving ", count, ": ", absl::StrJoin(left, ", "), count > kMostNamed ? ", ..." : ".");
}

std::string TrainedValue(const RunOptions& options) {
  return !options.loss.empty() && !(options.train + options.optimizer).empty() ? kLoss : options.train;
}

void AttachLoss(const Module& module, const RunOptions& options) {
  if (options.loss.empty()) return;
  const bool classifies = options.loss == "cross_entropy";
  Require(classifies || options.loss == "mse", "unknown loss '", options.loss, "'; use cross_entropy or mse");
  const Program main = module.main();
  for (const char* name : {kLoss, kLabels}) {
    Require(!main.Find(name), "cannot attach a loss: the model already has '", name, "'; leave --loss out");
  }
  Value scores = FindForTraining(module, options.train == kLoss ? "" : options.train);
  Require(IsFloat(scores.dtype()) && (!classifies || scores.rank() > 0), "cannot attach ", options.loss, " to '",
          scores.name(), "' of type ", scores.type(), "; name the logits or predictions with --train");
  const AttrGuard place(main, "loc", "--loss " + options.loss);
  Type type = scores.type();
  if (classifies) type = {DType::kI64, Shape(type.shape.begin(), type.shape.end() - 1)};
  Value labels = main.Input(kLabels, type);
  // A 16-bit type could hold neither the sum nor the count.
  if (SizeOf(scores.dtype()) < 4) scores = Cast(scores, DType::kF32);
  if (classifies) return main.Output(kLoss, MeanCrossEntropy(scores, labels).Named(kLoss));
  if (labels.dtype() != scores.dtype()) labels = Cast(labels, scores.dtype());
  const Value error = scores - labels;
  main.Output(kLoss, Mean(error * error).Named(kLoss));
}

void ApplyShardingAndTraining(const Module& module, const Job& job) {
  for (const std::string& flag : job.request.shards) ApplyShard(module, flag);
  ApplyPipeline(module, job.request);
  ApplyPerRankFeeds(module, job);
  SplitBatchByDefault(module);
  WarnOfUnusedAxes(module);
  ApplyTraining(module, job.request);
  AddFetchedAliases(module, job.request);
}

}  // namespace tandem::harness
