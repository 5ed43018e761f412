#include "check/model/model_source.h"

#include <algorithm>
#include <filesystem>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "check/model/annotations.h"
#include "check/model/bucket_starts.h"
#include "check/model/drawn_feeds.h"
#include "check/model/feeds.h"
#include "io/file.h"
#include "io/tensor_file.h"
#include "tandem/importer.h"
#include "tandem/plugin.h"

namespace tandem::harness {
namespace {

constexpr const char* kInMemory = "the module";

Module ReadModule(const RunOptions& options, int rank) {
  if (!options.modules.empty()) return Module::Parse(options.modules[rank % options.modules.size()], kInMemory);
  const std::string path = ForRank(options.model, rank);
  const io::FileBytes file(path);
  Require(!io::IsPickle(file.bytes()), path,
          " is a pickle, which could run code and is never loaded. Export the model with\n",
          "  torch.onnx.export(model, inputs, \"model.onnx\", optimize=False)\nand give Tandem that ONNX file");
  return Module::Parse(file.bytes(), path);
}

Module EmptyModule(const Job& job, int rank) {
  Module module;
  module.set("seed", job.seed);
  module.set("rank", rank);
  module.set("world_size", job.world_size);
  if (const std::optional<Mesh> mesh = MeshOf(job.request)) AddMesh(module, *mesh);
  return module;
}

bool DrawsFeeds(const Job& job) { return job.draws_feeds && job.request.feeds.empty() && job.request.batches.empty(); }

Module ImportModule(const Job& job, int rank, const std::string& importer) {
  const Request& request = job.request;
  std::vector<std::string> mentioned = request.cuts;
  mentioned.push_back(request.train);
  for (const std::string& name : request.fetches) mentioned.push_back(name.substr(name.starts_with('%') ? 1 : 0));
  for (const std::string& flag : request.shards) mentioned.push_back(flag.substr(0, flag.rfind('=')));
  std::erase(mentioned, "");
  Attrs settings = DescribeFeeds(job, rank);
  settings.set("dims", GivenDims(request));
  settings.set("rings", request.rings);
  settings.set("training", !TrainedValue(request).empty());
  settings.set("keep", mentioned);
  if (DrawsFeeds(job)) settings.set("default_dims", DefaultDims(job));
  const Module module = EmptyModule(job, rank);
  if (request.modules.empty()) {
    Import(importer, ForRank(request.model, rank), settings, module);
  } else {
    ImportBytes(importer, request.modules[rank % request.modules.size()], kInMemory, settings, module);
  }
  return module;
}

Module LoadStored(const Job& job, int rank) {
  const Request& request = job.request;
  const std::string importer = ImporterOf(request);
  const Module module = importer.empty() ? ReadModule(request, rank) : ImportModule(job, rank, importer);
  if (request.modules.empty() ? IsPerRank(request.model) : request.modules.size() > 1) module.set("per_rank", true);
  if (job.is_prepared || !importer.empty()) return module;
  const std::optional<Mesh> mesh = MeshOf(request);
  if (mesh && (!module.has("meshes") || (!request.mesh.empty() && !request.shards.empty()))) {
    AddMesh(module, *mesh);
  } else if (!request.mesh.empty()) {
    TANDEM_LOG(TDM_LOG_WARNING, request.modules.empty() ? request.model : kInMemory,
               " has its own mesh, so --mesh gives only the number of ranks");
  }
  return module;
}

LoadedModel LoadFromZoo(const Job& job, int rank) {
  const auto [name, text] = SplitSpec(job.request.model);
  const TdmModel* model = &GetEntry<TdmModel>(TDM_INTERFACE_MODEL, name);
  TdmAttr parsed{};
  ThrowIfError(Api().options_parse(Str("the model '", name, "'").c_str(), model->options, model->option_count,
                                   text.c_str(), &parsed));
  Attrs options = Attr::Adopt(parsed).AsDict();
  if (!job.request.optimizer.empty() && job.request.train.empty() && options.has("optimizer")) {
    options.set("optimizer", job.request.optimizer);
  }
  if (!job.checkpoint_config.empty()) options.set("checkpoint_config", job.checkpoint_config);
  for (const auto& [key, value] : job.model_options) options.set(key, value);
  const Module module = EmptyModule(job, rank);
  ThrowIfError(model->build(model->data, Attr(options).c(), module.c()));
  return {module, [model, options = Attr(options), seed = job.seed](int64_t step) {
            TdmAttr feeds{};
            ThrowIfError(model->batch(model->data, options.c(), seed, step, &feeds));
            return Attr::Adopt(feeds).AsDict();
          }};
}

LoadedModel LoadAlone(const Job& job, int rank, const ModelBuilder& own) {
  const Request& request = job.request;
  if (job.is_prepared) return {LoadStored(job, rank), nullptr};
  const bool is_own = own && request.modules.empty();
  const bool is_stored = !is_own && IsStoredModel(request);
  Require(request.optimizer.empty() || !TrainedValue(request).empty() || !(is_own || is_stored),
          "--optimizer needs --train LOSS");
  Require(request.dims.empty() || (is_stored && (DrawsFeeds(job) || !ImporterOf(request).empty())),
          "--dim is for imported models, and for the inputs that a check draws");
  Require(request.rings.empty() || !ImporterOf(request).empty() || !request.against.empty(),
          "--ring is for imported programs; a .tdm file declares its own groups");
  LoadedModel model = is_own      ? LoadedModel{EmptyModule(job, rank), nullptr}
                      : is_stored ? LoadedModel{LoadStored(job, rank), nullptr}
                                  : LoadFromZoo(job, rank);
  if (is_own) model.batch = own(model.module, request.arguments);
  AttachLoss(model.module, request);
  if (is_stored && DrawsFeeds(job)) model.batch = DrawnFeeds(job, rank, model.module);
  ApplyShardingAndTraining(model.module, job);
  return model;
}

// Any pass on communication may, a plugin's as well as a standard one.
bool MayMakeBuckets(const Request& request) {
  const auto is_on_communication = [](const std::string& spec) {
    const auto* pass = FindEntry<TdmPass>(TDM_INTERFACE_PASS, SplitSpec(spec).first);
    return pass != nullptr && pass->kind == TDM_PASS_COMMUNICATION;
  };
  return std::ranges::any_of(request.passes, is_on_communication) ||
         std::ranges::any_of(request.base_passes, is_on_communication);
}

}  // namespace

LoadedModel LoadModel(const Job& job, int rank, const ModelBuilder& own) {
  const Request& request = job.request;
  const LoadedModel model = LoadAlone(job, rank, own);
  const bool texts_differ = request.modules.empty() ? own || IsPerRank(request.model) : request.modules.size() > 1;
  if (!texts_differ || job.world_size == 1 || !MayMakeBuckets(request) || !IsWrittenPerRank(model.module)) return model;
  // A process may load many ranks of one model, which it then surveys only once.
  thread_local std::pair<Attr, std::optional<BucketStarts>> survey;
  const Attr key = std::vector<Attr>{job.model_key, request.model, request.arguments};
  if (job.model_key == 0 || survey.first != key) {
    survey = {key, BucketStarts(job.world_size, [&](int each) {
                return each == rank ? model.module : LoadAlone(job, each, own).module;
              })};
  }
  survey.second.value().Mark(model.module);
  return model;
}

LoadedModel LoadTestedModel(Job job, int rank, const ModelBuilder& own, const LoadedModel& reference) {
  Request& request = job.request;
  if (IsOneModel(request)) return reference;
  for (const auto& [name, value] : request.on_arguments) request.arguments.set(name, value);
  if (request.against.empty()) return LoadModel(job, rank, own);
  request.model = request.against;
  request.modules.clear();
  // The other model may well be in another format, which its extension then tells.
  if (absl::EndsWithIgnoreCase(request.model, ".tdm") || absl::EndsWithIgnoreCase(request.model, ".tdmb")) {
    request.importer.clear();
  }
  return {LoadModel(job, rank).module, reference.batch};
}

bool IsStoredModel(const RunOptions& options) {
  if (!options.modules.empty() || !options.importer.empty()) return true;
  const std::string name = SplitSpec(options.model).first;
  if (FindEntry<TdmModel>(TDM_INTERFACE_MODEL, name) != nullptr) return false;
  std::error_code ignored;
  return name.find_first_of("./{") != std::string::npos || std::filesystem::exists(options.model, ignored);
}

bool TakesOption(const std::string& spec, std::string_view name) {
  const TdmModel& model = GetEntry<TdmModel>(TDM_INTERFACE_MODEL, SplitSpec(spec).first);
  return std::any_of(model.options, model.options + model.option_count,
                     [&](const TdmOption& option) { return option.name == name; });
}

std::string ImporterOf(const RunOptions& options) {
  const size_t dot = options.model.rfind('.');
  if (!options.importer.empty() || !options.modules.empty() || dot == std::string::npos) return options.importer;
  const std::string extension = options.model.substr(dot + 1);
  for (const std::string& name : {extension, absl::AsciiStrToLower(extension)}) {
    if (FindEntry<TdmImporter>(TDM_INTERFACE_IMPORTER, name) != nullptr) return name;
  }
  return "";
}

ModelFacts InspectModel(const RunOptions& options) {
  // The model's warnings are given when it is loaded, so they are dropped here.
  const TdmLogSink silence{nullptr, [](void*, int32_t, const char*) {}};
  const absl::Cleanup restore = [earlier = Api().log_redirect(&silence)] { Api().log_redirect(earlier); };
  const Module module = ImporterOf(options).empty() ? ReadModule(options, 0) : Module();
  const auto seed = module.get<int64_t>("seed", -1);
  if (module.has("world_size")) return {module.world_size(), seed, true};
  int count = std::max(CountRankFiles(options.model), static_cast<int>(options.modules.size()));
  auto groups = module.get<std::vector<std::vector<int>>>("groups", {});
  for (const Mesh& mesh : Meshes(module)) groups.push_back(mesh.ranks);
  for (const std::vector<int>& ranks : groups) count = std::max(count, std::ranges::max(ranks) + 1);
  return {count, seed, module.has("meshes")};
}

bool IsWrittenPerRank(const Module& module) {
  for (const Program program : module.programs()) {
    for (Op op = program.first(); op; op = op.next()) {
      if (op.communicates()) return true;
    }
  }
  return module.get("per_rank", false);
}

std::vector<std::string> NamesOf(Value variable) {
  auto names = variable.get<std::vector<std::string>>("aliases", {});
  names.insert(names.begin(), variable.name());
  return names;
}

std::vector<Op> InputsOf(Program program) {
  std::vector<Op> inputs = program.ops();
  std::erase_if(inputs, [](Op op) { return !op.is("input"); });
  return inputs;
}

}  // namespace tandem::harness
