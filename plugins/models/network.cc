#include "plugins/models/network.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "tandem/ops/reduce.h"
#include "tandem/optimizers.h"
#include "tandem/pipeline_schedule.h"

namespace tandem::zoo {

constexpr const char* kDefaultSchedule = "1f1b";

std::vector<Option> WithNetworkOptions(std::vector<Option> own) {
  own.insert(
      own.end(),
      {{"train", true, "Whether a step updates the weights. If not, `logits` is an output too."},
       {"optimizer", "adamw", "sgd, momentum or adamw, with any option, as in sgd:lr=0.1."},
       {"odd_sizes", false, "Whether the sizes are changed to odd ones nearby, as a check does by itself."},
       {"dtype", "f32", "f32 or f64."},
       {"dropout", 0.0, "The rate of dropout in training."},
       {"micro_batches", 0, "On a mesh with the axis pp: how many. 0 is one for each rank along it."},
       {"schedule", kDefaultSchedule,
        "On a mesh with the axis pp: gpipe, 1f1b, interleaved, zero_bubble or a plugin's."},
       {"stages_per_rank", 0, "On a mesh with the axis pp: how many. 0 is the fewest that the schedule takes."}});
  return own;
}

DType FloatOption(const Attrs& options) {
  const auto dtype = options.get<DType>("dtype");
  Require(dtype == DType::kF32 || dtype == DType::kF64, "the option 'dtype' must be f32 or f64, not ", dtype);
  return dtype;
}

int64_t CountOption(const Attrs& options, const char* name, int64_t fallback) {
  const int64_t most = std::string_view(name) == "layers" ? 10'000 : 1 << 24;
  const auto given = options.get<int64_t>(name);
  const int64_t count = given == 0 ? fallback : given;
  Require(count >= 1 && count <= most, "the option '", name, "' must be from 1 to ", most, ", not ", count);
  return count;
}

double PositiveOption(const Attrs& options, const char* name, double fallback) {
  const auto given = options.get<double>(name);
  Require(given >= 0 && std::isfinite(given), "the option '", name, "' must be finite and above 0, not ", given);
  return given == 0 ? fallback : given;
}

int64_t SizeOption(const Attrs& options, const char* name, int64_t fallback) {
  const int64_t size = CountOption(options, name, fallback);
  return options.get<bool>("odd_sizes") ? (size + std::min<int64_t>(size, 64) + 2) | 1 : size;
}

std::mt19937_64 BatchGenerator(int64_t seed, int64_t step) {
  std::seed_seq words{seed, seed >> 32, step, step >> 32};
  return std::mt19937_64(words);
}

double DrawUnit(std::mt19937_64& generator) { return std::ldexp(static_cast<double>(generator() >> 11), -53); }

Tensor NewFeed(const Type& type) {
  Require(type.bytes() <= 1 << 30, "a feed of the type ", type, " is over 1 GiB; lower the option 'batch'");
  return Tensor(type);
}

Network::Network(Attrs options, Module module)
    : options_(std::move(options)), module_(std::move(module)), dtype_(FloatOption(options_)) {
  if (const std::vector<Mesh> meshes = Meshes(module_); !meshes.empty()) mesh_ = meshes.front();
  const auto rate = options_.get<double>("dropout");
  Require(rate >= 0 && rate < 1, "the option 'dropout' must be at least 0 and below 1, not ", rate);
}

Value Network::Input(const std::string& name, DType dtype, Shape row_shape, Location at) const {
  row_shape.insert(row_shape.begin(), kUnknownDim);
  std::vector<std::string> axes(row_shape.size(), "_");
  axes[0] = "batch";
  const Value input = main().Input(name, {dtype, row_shape}, at);
  std::vector<std::string> dim_names(row_shape.size());
  dim_names[0] = "batch";
  input.producer().set("dim_names", dim_names);
  return BatchAxes() != "_" ? Shard(input, axes) : input;
}

Value Network::Weight(const std::string& name, const std::vector<Dim>& dims, const Initializer& initializer,
                      const Shape& stored_shape, Location at) const {
  Type type{dtype_, {}};
  std::vector<std::string> axes;
  for (const Dim& dim : dims) {
    type.shape.push_back(dim.size);
    axes.emplace_back(dim.axis);
  }
  const Value weight = Parameter(module_, name, type, initializer, at);
  if (!stored_shape.empty()) module_.FindVariable(name).set("stored_shape", stored_shape);
  const bool splits_experts = has_axis("ep") && std::ranges::count(axes, "ep") > 0;
  return has_axis("tp") || splits_experts ? Shard(weight, axes) : weight;
}

Value Network::Shard(Value x, std::vector<std::string> axes) const {
  for (std::string& axis : axes) {
    if (axis == "batch") {
      axis = BatchAxes();
    } else if (!has_axis(axis)) {
      axis = "_";
    }
  }
  return ShardTensor(x, mesh_, axes);
}

std::string Network::BatchAxes() const {
  if (!has_axis("ep") || options_.get<int64_t>("experts", 0) == 0) return has_axis("dp") ? "dp" : "_";
  return has_axis("dp") ? "dp+ep" : "ep";
}

Value Network::SplitContext(Value x) const {
  if (!has_axis("cp")) return x;
  auto sharding = x.get<Sharding>("shard", {mesh_.name, std::vector<AxisNames>(x.rank())});
  sharding.dims[1].insert(sharding.dims[1].begin(), "cp");
  x.set("shard", sharding.ToAttr());
  return x;
}

Value Network::Drop(Operand x) const {
  return Dropout(x, options_.get<bool>("train") ? options_.get<double>("dropout") : 0);
}

Value Network::EndBlock(Value x) {
  blocks_.push_back(Str("block", blocks_.size()));
  return x.Named(blocks_.back());
}

void Network::Finish(Operand logits, Value labels, Value penalty) const {
  logits.Named("logits");
  Operand loss(Mean({CrossEntropy(logits, labels), logits.at}), logits.at);
  if (penalty && options_.get<bool>("train")) loss = {loss + penalty, logits.at};
  loss.Named("loss");
  main().Output("loss", loss, logits.at);
  if (options_.get<bool>("train")) {
    Minimize(loss, options_.get<std::string>("optimizer"));
  } else {
    main().Output("logits", logits, logits.at);
  }
  AddPipeline();
}

void Network::AddPipeline() const {
  const int64_t ranks = mesh_.AxisSize("pp");
  const int64_t micro_batches = CountOption(options_, "micro_batches", ranks);
  const auto schedule = options_.get<std::string>("schedule");
  if (!has_axis("pp")) {
    Require(micro_batches == 1, "the option 'micro_batches' needs a mesh with the axis pp");
    Require(CountOption(options_, "stages_per_rank", 1) == 1,
            "the option 'stages_per_rank' needs a mesh with the axis pp");
    // The default is not looked up, so that a model on one rank needs no partitioner.
    if (schedule != kDefaultSchedule) GetPipelineSchedule(schedule);
    return;
  }
  const int fewest = GetPipelineSchedule(schedule).min_stages_per_rank;
  const int64_t stages = ranks * CountOption(options_, "stages_per_rank", fewest);
  const int64_t layers = std::ssize(blocks_);
  Require(layers >= stages, stages, " pipeline stages need as many layers, but there are ", layers,
          "; raise the option 'layers'");
  std::vector<std::string> cuts;
  for (int64_t stage = 1; stage < stages; ++stage) cuts.push_back(blocks_[stage * layers / stages - 1]);
  module_.set("pipeline",
              Attrs{{"axis", "pp"}, {"cuts", cuts}, {"micro_batches", micro_batches}, {"schedule", schedule}});
}

}  // namespace tandem::zoo

TANDEM_PLUGIN(registrar) {
  tandem::zoo::AddGpt(registrar);
  tandem::zoo::AddLlama(registrar);
  tandem::zoo::AddMlp(registrar);
  tandem::zoo::AddResNet(registrar);
}
