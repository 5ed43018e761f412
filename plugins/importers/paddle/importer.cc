// The plugin's entry point. It makes one module of Paddle's main program, its startup program and its weights.
#include "tandem/importer.h"

#include <algorithm>
#include <filesystem>
#include <ranges>
#include <set>

#include "plugins/importers/common/errors.h"
#include "plugins/importers/paddle/walk.h"
#include "plugins/importers/paddle/weight_file.h"
#include "tandem/guards.h"
#include "tandem/ops/random.h"

namespace tandem::importers::paddle_import {
namespace {

namespace fs = std::filesystem;

bool IsSupported(const std::string& op) {
  return AllLowerings().contains(op) || std::ranges::count(kStructuralOps, op);
}

void RequireSupported(const SavedProgram& main, const SavedProgram& startup) {
  UnsupportedOps unsupported;
  bool has_any = false;
  for (const SavedProgram* program : {&main, &startup}) {
    for (size_t i = 0; i < program->ops.size(); ++i) {
      const SavedOp& op = program->ops[i];
      if (IsSupported(op.name)) continue;
      has_any = true;
      const std::string place = Str(Describe(op, i), program == &startup ? " of the startup program" : "");
      unsupported.Add(op.name, op.location.empty() ? place : Str("the one at ", op.location));
    }
  }
  if (has_any) unsupported.Throw("docs/reference/paddle-ops.md lists the supported ops.");
}

// A fused op is lowered to the ops that it fuses. These counts let a check see that a pass has rewritten the program.
Attrs CountOps(const SavedProgram& program) {
  std::map<std::string, int64_t> counts;
  for (const SavedOp& op : program.ops) ++counts[op.name];
  return Attrs(std::vector<Attrs::Entry>(counts.begin(), counts.end()));
}

void EraseUnusedOps(Program program) {
  const std::vector<Op> ops = program.ops();
  for (const Op op : std::views::reverse(ops)) {
    if (!op.has_effect() && std::ranges::none_of(op.results(), &Value::use_count)) op.Erase();
  }
}

class Importer {
 public:
  Importer(const fs::path& path, const Attrs& options, const Module& module)
      : file_(path.filename()),
        weights_path_(fs::path(path).replace_extension(".pdiparams")),
        startup_path_(fs::path(path).replace_extension(".startup.json")),
        names_dims_(!options.get<Attrs>("dims", {}).empty()),
        module_(module),
        main_(ReadProgramFile(path)),
        rings_(main_.rings, options.get<std::vector<std::string>>("rings", {}), module),
        assembly_(module, options) {}

  void Run() {
    if (fs::exists(startup_path_)) At(startup_path_, [&] { startup_ = ReadProgramFile(startup_path_); });
    RequireSupported(main_, startup_);
    const AttrGuard main_place(module_.main(), "loc", file_);
    const AttrGuard startup_place(module_.startup(), "loc", file_);
    for (size_t i = 0; i < main_.ops.size(); ++i) {
      if (IsSource(main_.ops[i])) At(Describe(main_.ops[i], i), [&] { Declare(main_.ops[i]); });
    }
    MarkStatistics();
    BuildStartup();
    BuildMain();
    module_.set("source_ops", CountOps(main_));
    if (main_.holds_for_any_weights) module_.set("holds_for_any_weights", true);
  }

 private:
  // Parameters and persistable data are variables. Other data are inputs.
  void Declare(const SavedOp& op) {
    Require(op.operands.empty() && op.results.size() == 1, "it must have one result, and no operand");
    const SavedResult& result = op.results[0];
    if (!result.obstacle.empty()) Fail(Code::kUnimplemented, result.obstacle);
    Require(!result.is_vector && result.types[0], "its result must be one tensor");
    const Type& type = *result.types[0];
    const auto name = op.attributes.get<std::string>("name");
    Require(!name.empty() && name != kRandomState, "'", name, "' cannot be the name of a feed or a variable");
    const auto [entry, is_new] = is_variable_.try_emplace(name, result.is_persistable);
    Require(entry->second == result.is_persistable, "'", name, "' is both a feed and a variable");
    if (is_new) result.is_persistable ? AddVariable(name, type) : AddInput(name, type);
    const bool is_trainable = op.name == "builtin.parameter" && !result.stops_gradient && IsFloat(type.dtype);
    if (is_trainable) module_.FindVariable(name).set("trainable", true);
  }

  void AddInput(const std::string& name, const Type& type) {
    // Paddle's dimensions have no names. Those that --dim may refer to are called as in "x[0]".
    DeclaredInput& input = inputs_.emplace_back(DeclaredInput{name, type, std::vector<std::string>(type.rank())});
    for (int i = 0; i < type.rank(); ++i) {
      if (names_dims_ && type.shape[i] == kUnknownDim) input.dim_names[i] = Str(name, "[", i, "]");
    }
  }

  void AddVariable(const std::string& name, const Type& type) {
    Require(IsKnown(type.shape), "the variable '", name, "' is ", type, ", but must have a fixed shape");
    variables_[name] = type;
    // Paddle's autocast changes the learning rate's shape from [] to [1], and a check would then find it no partner.
    const bool is_rate = name.starts_with("learning_rate_") && type.shape == Shape{1};
    const Value variable = module_.AddVariable(name, is_rate ? Type{type.dtype, {}} : type);
    const auto shard = main_.shards.find(name);
    if (shard == main_.shards.end() || is_rate) return;
    const auto& [global_shape, offsets] = shard->second;
    Type{type.dtype, global_shape}.Validate();
    bool fits = IsKnown(global_shape) && std::ssize(global_shape) == type.rank() && std::ssize(offsets) == type.rank();
    for (int i = 0; fits && i < type.rank(); ++i)
      fits = offsets[i] >= 0 && offsets[i] <= global_shape[i] - type.shape[i];
    Require(fits, "a shard of type ", type, " at ", offsets, " does not lie inside ", global_shape);
    variable.set("global_shape", global_shape);
    variable.set("offsets", offsets);
  }

  // Batch norm's running mean and variance are never trained, whatever flags the file gives them.
  void MarkStatistics() const {
    std::set<int64_t> statistics;
    for (const SavedOp& op : main_.ops) {
      if ((op.name == "batch_norm" || op.name == "batch_norm_") && op.operands.size() > 2) {
        statistics.insert({op.operands[1], op.operands[2]});
      }
    }
    for (const SavedOp& op : main_.ops) {
      if (!IsSource(op) || !op.results[0].is_persistable || !statistics.contains(op.results[0].id)) continue;
      const Value variable = module_.FindVariable(op.attributes.get<std::string>("name"));
      variable.set("statistic", true);
      variable.set("trainable", {});
    }
  }

  std::map<std::string, Value> StoredVariables() const {
    std::map<std::string, Type> types = main_.stored ? std::map<std::string, Type>() : variables_;
    for (const std::string& name : main_.stored.value_or(std::vector<std::string>())) {
      Require(variables_.contains(name), "'", name, "' is said to be in the weight file, but is no variable");
      types[name] = variables_.at(name);
    }
    std::map<std::string, Value> stored;
    if (!fs::exists(weights_path_)) return stored;
    for (const auto& [name, tensor] : ReadWeights(weights_path_, types))
      stored[name] = module_.startup().Constant(tensor);
    return stored;
  }

  void Assign(Program program, const std::string& name, Value value) const {
    program.Assign(name, Shaped(value, module_.FindVariable(name).shape()));
  }

  // A variable starts with its stored value, or else with what the startup program gives it.
  void BuildStartup() {
    const std::map<std::string, Value> stored = StoredVariables();
    Walk walk(assembly_, rings_, module_.startup(), stored);
    At(startup_path_, [&] { walk.Run(startup_.ops, startup_path_.filename()); });
    for (const auto& [name, type] : variables_) {
      const Value first = stored.contains(name) ? stored.at(name) : walk.Latest(name);
      if (!first) {
        Fail(Code::kNotFound, "the variable '", name, "' has no first value; put the weights in ",
             weights_path_.string(), ", or a startup program that sets it in ", startup_path_.string());
      }
      Require(first.type() == type, "the startup program gives ", first.type(), " for '", name, "', which is ", type);
      Assign(module_.startup(), name, first);
    }
    EraseUnusedOps(module_.startup());
    // Random ops of the main program have the same keys however the variables start.
    module_.set("random_keys", kFirstMainKey);
  }

  void BuildMain() {
    const Program main = module_.main();
    std::map<std::string, Value> entry;
    for (const Value input : assembly_.AddInputs(inputs_)) entry[input.producer().get<std::string>("name")] = input;
    for (const auto& [name, type] : variables_) {
      entry[name] = Shaped(assembly_.Name(main.Create("read", {}, {{"name", name}}).result(), name), type.shape);
    }
    Walk walk(assembly_, rings_, main, entry);
    walk.Run(main_.ops, file_);
    for (const std::string& name : walk.outputs()) main.Output(name, walk.Latest(name));
    for (const auto& [name, type] : variables_) {
      const Value last = walk.Latest(name);
      if (last == entry.at(name)) continue;
      Require(last.type() == type, "the program leaves ", last.type(), " in '", name, "', which is ", type);
      Require(!assembly_.is_training() || !module_.FindVariable(name).has("trainable"), "the program updates '", name,
              "' by itself; leave out --train and --optimizer");
      Assign(main, name, last);
    }
    assembly_.Finish();
  }

  static constexpr int64_t kFirstMainKey = 1 << 24;

  const std::string file_;
  const fs::path weights_path_;
  const fs::path startup_path_;
  const bool names_dims_;
  const Module module_;
  const SavedProgram main_;
  SavedProgram startup_;
  const RingTable rings_;
  Assembly assembly_;
  // By the name of each feed and variable.
  std::map<std::string, bool> is_variable_;
  std::vector<DeclaredInput> inputs_;
  std::map<std::string, Type> variables_;
};

void Read(const std::string& path, const Attrs& options, const Module& module) {
  At("cannot import " + path, [&] { Importer(path, options, module).Run(); });
}

// These entries are only there for `tandem plugins` to list.
void AddSupportedOps(Registrar& registrar) {
  struct Entry {
    size_t size = sizeof(Entry);
  };
  for (const char* op : kStructuralOps) registrar.Add("paddle_op", op, Entry());
  for (const auto& [op, lowering] : AllLowerings()) registrar.Add("paddle_op", op, Entry());
}

}  // namespace
}  // namespace tandem::importers::paddle_import

TANDEM_PLUGIN(registrar) {
  namespace paddle_import = tandem::importers::paddle_import;
  tandem::AddImporter(registrar, {.extension = "json",
                                  .summary = "Reads PaddlePaddle's programs, for inference and training.",
                                  .read = paddle_import::Read});
  paddle_import::AddSupportedOps(registrar);
}
