#include "testing/harness/model_source.h"

#include <fnmatch.h>
#include <glog/logging.h>

#include <algorithm>
#include <filesystem>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "core/base/suggest.h"
#include "io/file.h"
#include "tandem/importer.h"
#include "tandem/ops/nn.h"
#include "tandem/ops/reduce.h"
#include "tandem/optimizers.h"
#include "tandem/plugin.h"
#include "testing/harness/drawn_feeds.h"
#include "testing/harness/feeds.h"

namespace tandem::harness {
namespace {

// What `--loss` adds.
constexpr const char* kLoss = "loss";
constexpr const char* kLabels = "labels";

template <class Entry>
Attrs ParseOptions(const char* kind, const std::string& name, const Entry& entry, const std::string& text) {
  TdmAttr values{};
  ThrowIfError(Api().options_parse(Str("the ", kind, " '", name, "'").c_str(), entry.options, entry.option_count,
                                   text.c_str(), &values));
  return Attr::Adopt(values).AsDict();
}

Module ReadModule(const std::string& path) { return Module::Parse(io::FileBytes(path).bytes(), path); }

Module EmptyModule(const Job& job, int rank) {
  Module module;
  module.set("seed", job.seed);
  module.set("rank", rank);
  module.set("world_size", job.world_size);
  if (const std::optional<Mesh> mesh = MeshOf(job.options)) AddMesh(module, *mesh);
  return module;
}

// The value to train on; "" if the options ask for no training.
std::string TrainedValue(const RunOptions& options) {
  return !options.loss.empty() && !(options.train + options.optimizer).empty() ? kLoss : options.train;
}

LoadedModel FromImport(const Job& job, int rank) {
  const RunOptions& options = job.options;
  std::vector<std::string> mentioned = options.cuts;
  mentioned.push_back(options.train);
  for (const std::string& name : options.fetches) mentioned.push_back(name.substr(name.starts_with('%') ? 1 : 0));
  for (const std::string& flag : options.shards) mentioned.push_back(flag.substr(0, flag.rfind('=')));
  std::erase(mentioned, "");
  Attrs settings = DescribeFeedFiles(job, rank);
  settings.set("dims", GivenDims(options));
  settings.set("training", !TrainedValue(options).empty());
  settings.set("keep", mentioned);
  if (job.draws_feeds && options.feeds.empty()) settings.set("default_dims", DefaultDims(job));
  const Module module = EmptyModule(job, rank);
  Import(ForRank(options.model, rank), settings, module);
  if (IsPerRank(options.model)) module.set("per_rank", true);
  return {module, nullptr};
}

LoadedModel FromFile(const Job& job, int rank) {
  if (IsImported(job.options.model)) return FromImport(job, rank);
  const Module module = ReadModule(ForRank(job.options.model, rank));
  if (IsPerRank(job.options.model)) module.set("per_rank", true);
  const std::optional<Mesh> mesh = MeshOf(job.options);
  if (mesh && (!module.has("meshes") || (!job.options.mesh.empty() && !job.options.shards.empty()))) {
    AddMesh(module, *mesh);
  } else if (!job.options.mesh.empty()) {
    TANDEM_LOG(TDM_LOG_WARNING, job.options.model, " has its own mesh, so --mesh gives only the number of ranks");
  }
  return {module, nullptr};
}

LoadedModel FromZoo(const Job& job, int rank) {
  const auto [name, text] = SplitSpec(job.options.model);
  const TdmModel* model = &GetEntry<TdmModel>(TDM_INTERFACE_MODEL, name);
  Attrs options = ParseOptions("model", name, *model, text);
  if (!job.options.optimizer.empty() && job.options.train.empty() && options.has("optimizer")) {
    options.set("optimizer", job.options.optimizer);
  }
  const Module module = EmptyModule(job, rank);
  ThrowIfError(model->build(model->data, Attr(options).c(), module.c()));
  return {module, [model, options = Attr(options), seed = job.seed](int64_t step) {
            TdmAttr feeds{};
            ThrowIfError(model->batch(model->data, options.c(), seed, step, &feeds));
            return Attr::Adopt(feeds).AsDict();
          }};
}

LoadedModel FromCode(const Job& job, int rank, const Model& model) {
  const Module module = EmptyModule(job, rank);
  model.build(module, job.options.arguments);
  if (!model.read_batch) return {module, nullptr};
  return {module, [module, model, arguments = job.options.arguments](int64_t step) {
            const std::vector<Tensor> batch = model.read_batch(module, arguments, step);
            const std::vector<Op> inputs = InputsOf(module.main());
            Require(batch.size() == inputs.size(), "batch ", step, " has ", batch.size(),
                    " tensors, but the model has ", inputs.size(), " inputs");
            Attrs feeds;
            for (size_t i = 0; i < batch.size(); ++i) feeds.set(inputs[i].get<std::string>("name"), batch[i]);
            return feeds;
          }};
}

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
  for (const Value variable : module.variables()) offer(variable.name(), variable);
  if (const Value value = module.main().Find(pattern); value && !matched) offer(pattern, value);
  if (!matched)
    Fail(Code::kInvalidArgument, "cannot shard '", pattern, "': no tensor has that name",
         core::Suggest(pattern, names));
}

bool IsAnnotated(const Module& module) {
  const auto annotated = [](const Values& values) {
    return std::any_of(values.begin(), values.end(), [](Value value) { return value.has("shard"); });
  };
  if (annotated(module.variables())) return true;
  for (const Program program : module.programs()) {
    for (Op op = program.first(); op; op = op.next()) {
      if (annotated(op.results())) return true;
    }
  }
  return false;
}

// A global program slices one feed, so giving each rank another would drop rows in silence.
void ApplyPerRankFeeds(const Module& module, const Job& job) {
  const std::vector<std::string>& feeds = job.options.feeds;
  if (job.world_size == 1 || std::none_of(feeds.begin(), feeds.end(), IsPerRank) || IsWrittenPerRank(module)) return;
  Require(
      !IsAnnotated(module) && !module.has("pipeline") && TrainedValue(job.options).empty(),
      "a feed with {rank} is for programs that are written per rank; give a sharded or trained model the whole batch");
  module.set("per_rank", true);
}

void SplitInputsByDefault(const Module& module) {
  const std::optional<Mesh> mesh = MainMesh(module);
  if (!mesh || mesh->AxisIndex("dp") < 0 || IsWrittenPerRank(module) || IsAnnotated(module)) return;
  for (const Op input : InputsOf(module.main())) {
    std::vector<std::string> dims(input.result().rank(), "_");
    if (dims.empty()) continue;
    dims[0] = "dp";
    ShardTensor(input.result(), *mesh, dims);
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

void Freeze(const Module& module, const std::string& glob) {
  std::vector<std::string> names;
  bool matched = false;
  for (const Value variable : module.variables()) {
    if (!Matches(glob, names.emplace_back(variable.name()))) continue;
    variable.set("trainable", {});
    matched = true;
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

}  // namespace

std::pair<std::string, std::string> SplitSpec(const std::string& spec) {
  return absl::StrSplit(spec, absl::MaxSplits(':', 1));
}

bool IsWrittenPerRank(const Module& module) {
  for (const Program program : module.programs()) {
    for (Op op = program.first(); op; op = op.next()) {
      if (op.communicates()) return true;
    }
  }
  return module.get("per_rank", false);
}

bool IsModelFile(const std::string& model) {
  const std::string name = SplitSpec(model).first;
  if (FindEntry<TdmModel>(TDM_INTERFACE_MODEL, name) != nullptr) return false;
  std::error_code ignored;
  return name.find_first_of("./{") != std::string::npos || std::filesystem::exists(model, ignored);
}

bool IsImported(const std::string& path) {
  const size_t dot = path.rfind('.');
  return dot != std::string::npos && FindEntry<TdmImporter>(TDM_INTERFACE_IMPORTER, path.substr(dot + 1)) != nullptr;
}

ModelFileFacts InspectModelFile(const std::string& path) {
  // Whoever loads the model gives its warnings.
  const absl::Cleanup restore = [level = std::exchange(FLAGS_minloglevel, google::GLOG_ERROR)] {
    FLAGS_minloglevel = level;
  };
  const Module module = IsImported(path) ? Module() : ReadModule(ForRank(path, 0));
  const auto seed = module.get<int64_t>("seed", -1);
  if (module.has("world_size")) return {module.world_size(), seed};
  int count = 1;
  std::error_code ignored;
  while (IsPerRank(path) && std::filesystem::exists(ForRank(path, count), ignored)) ++count;
  auto groups = module.get<std::vector<std::vector<int>>>("groups", {});
  for (const Mesh& mesh : Meshes(module)) groups.push_back(mesh.ranks);
  for (const std::vector<int>& ranks : groups)
    count = std::max(count, *std::max_element(ranks.begin(), ranks.end()) + 1);
  return {count, seed};
}

std::vector<Op> InputsOf(Program program) {
  std::vector<Op> inputs = program.ops();
  std::erase_if(inputs, [](Op op) { return !op.is("input"); });
  return inputs;
}

LoadedModel LoadModel(const Job& job, int rank, const Model& own) {
  const RunOptions& options = job.options;
  const bool from_zoo = !own.build && !IsModelFile(options.model);
  Require(options.optimizer.empty() || !TrainedValue(options).empty() || from_zoo, "--optimizer needs --train LOSS");
  const bool is_file = !own.build && !from_zoo;
  const bool draws = is_file && job.draws_feeds && options.feeds.empty();
  Require(options.dims.empty() || draws || (is_file && IsImported(options.model)),
          "--dim is for imported models, and for the inputs that a check draws");
  LoadedModel model = own.build ? FromCode(job, rank, own) : from_zoo ? FromZoo(job, rank) : FromFile(job, rank);
  AttachLoss(model.module, options);
  if (draws) model.batch = DrawnFeeds(job, rank, model.module);
  for (const std::string& flag : options.shards) ApplyShard(model.module, flag);
  ApplyPipeline(model.module, options);
  ApplyPerRankFeeds(model.module, job);
  SplitInputsByDefault(model.module);
  ApplyTraining(model.module, options);
  return model;
}

}  // namespace tandem::harness
