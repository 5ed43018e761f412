#include "check/compare/side.h"

#include <algorithm>
#include <cmath>

#include "check/compare/rewrites.h"
#include "check/model/checkpoint.h"
#include "check/report/ir_text.h"
#include "check/static/recording.h"
#include "tandem/guards.h"
#include "tandem/plugin.h"

namespace tandem::harness::compare {
namespace {

Tensors AsTensors(const Attrs& feeds) {
  Tensors tensors;
  for (const auto& [name, feed] : feeds) tensors[name] = {name, feed.AsTensor(), {}, {}};
  return tensors;
}

Tensors VariablesIn(const Scope& scope, const Module& module) {
  Tensors variables;
  for (Shard& shard : VariableShards(module, scope)) variables[VariableKey(shard.name)] = std::move(shard);
  return variables;
}

}  // namespace

Side::Side(Peers& peers, Role role, Job job, LoadedModel model, std::function<void(const std::string&)> print)
    : peers_(peers),
      role_(role),
      job_(std::move(job)),
      model_(std::move(model)),
      source_(ReadingInput([&] { return Feeds(job_, peers.rank(), model_); })),
      print_(std::move(print)),
      is_idle_(role == Role::kUnsharded && peers.rank() > 0) {
  if (role != Role::kUnsharded) return;
  model_.module = is_idle_ ? Module() : model_.module.Clone();
  model_.module.set("per_rank", true);
  model_.module.set("rank", peers.rank());
  model_.module.set("world_size", peers.size());
}

Keys Side::GradientNames() const {
  const Program main = source().main();
  Keys names;
  for (const Value variable : source().variables()) {
    const Value gradient = main.Find(variable.name() + ".grad");
    const bool is_partial = gradient && !gradient.get<Sharding>("shard", {}).partial.empty();
    if (gradient && !is_partial) names.insert(gradient.name());
  }
  for (const Op op : main.ops()) {
    for (const Value result : op.is("gradient") ? op.results() : Values()) {
      const bool is_output = std::ranges::all_of(result.users(), [](Op user) { return user.is("output"); });
      if (!is_output && !names.contains(result.name())) names.insert("%" + result.name());
    }
  }
  return names;
}

void Side::Announce(const std::string& activity, const std::string& pass, int64_t step) const {
  peers_.link().Announce({activity, role_, pass, step});
}

void Side::AnnounceRun() const {
  Announce(Str("running step ", step_, " of 0 to ", job_.request.steps - 1), "", step_);
}

Tensors Side::feeds() const { return AsTensors(feeds_); }

void Side::ReplaceFeeds(const Attrs& feeds) {
  for (const auto& [name, old] : Attrs(feeds_)) {
    if (!feeds.has(name.c_str())) continue;
    // Another tool's rewrite may take an input in another type.
    const auto tensor = feeds.get<Tensor>(name.c_str());
    const Type type = old.AsTensor().type();
    feeds_.set(name, tensor.dtype() == type.dtype ? tensor : Tensor::FromValues(type, tensor.values()));
  }
}

Keys Side::AssignedVariables() const {
  Keys keys = KeysOf(ResultsOf(declared().main()));
  std::erase_if(keys, std::not_fn(IsVariable));
  return peers_.Union(keys);
}

Tensors Side::startup_feeds() const { return AsTensors(source_.ForStartup()); }

Compiled Side::Recompile(bool tapped, const std::function<void(CompileOptions&)>& observe) const {
  CompileOptions options = CompileOptionsFor(job_, peers_.rank(), source(), feeds_);
  if (tapped) {
    std::vector<std::string> fetches = options.fetches.value_or(std::vector<std::string>());
    for (const Op op : source().main().ops()) {
      if (op.is("output") && !options.fetches) fetches.push_back(op.get<std::string>("name"));
    }
    const Keys own = GradientNames();
    std::ranges::set_intersection(own, gradients_, std::back_inserter(fetches));
    options.fetches = fetches;
  }
  options.before_pass = [&](const PassReport& pass, const Module&) {
    if (!pass.required) Announce("compiling", pass.name);
  };
  options.after_pass = [&](const PassReport& pass, const Module&) {
    if (!pass.required) Announce("compiling");
  };
  observe(options);
  Announce("compiling");
  return Compile(source(), options);
}

void Side::NotePasses(const std::vector<PassReport>& passes) {
  // This lists the position, the numerics and the approximation of each pass under test that changed something.
  std::vector<std::vector<double>> own;
  bool partitions = false;
  for (const PassReport& pass : passes) {
    partitions |= pass.required && pass.changed && pass.stage == "partition";
    // A base pass may round differently on what a pass under test has left it.
    const bool follows = pass.index < 0 && !pass.required && !own.empty() && pass.numerics != Numerics::kExact;
    if (pass.changed && (pass.index >= 0 || follows)) {
      own.push_back({static_cast<double>(pass.index),
                     static_cast<double>(follows ? Numerics::kReassociates : pass.numerics), pass.approximation});
    }
  }
  is_partitioned_ |= peers_.Any(partitions);
  for (const auto& passes_of_rank : peers_.Gather(own)) {
    double approximation = 0;
    for (const std::vector<double>& pass : passes_of_rank) {
      const auto index = static_cast<int>(pass[0]);
      const auto numerics = static_cast<Numerics>(pass[1]);
      claim_.numerics =
          std::max(claim_.numerics, numerics == Numerics::kApproximates ? Numerics::kReassociates : numerics);
      approximation += pass[2];
      if (index >= 0) changing_.insert(index);
      if (index >= 0 && numerics != Numerics::kExact) inexact_.insert(index);
    }
    claim_.approximation = std::max(claim_.approximation, approximation);
  }
}

std::optional<Fault> Side::MatchCommunication(const static_check::Recording& recording) {
  static_check::Recordings all(peers_.size());
  for (int rank = 0; const static_check::Recording& each : peers_.Gather(recording)) all.Add(rank++, each);
  std::optional<Fault> fault = all.Match().fault;
  if (!fault || role_ != Role::kReference) return fault;
  throw BadInput({Code::kInvalidArgument, "without the passes, the ranks cannot communicate: " + fault->message});
}

std::optional<Fault> Side::CompileChecked(bool tapped, Module& module) {
  const bool matches = peers_.size() > 1 && role_ != Role::kUnsharded;
  static_check::Recorder recorder(matches && !peers_.Any(IsWrittenPerRank(source())));
  Compiled compiled;
  try {
    compiled = Recompile(tapped, [&](CompileOptions& options) {
      if (matches) recorder.Observe(options);
      if (print_ && !tapped && compilations_.size() == 1) PrintPasses(job_.request.print, print_, options);
    });
  } catch (const PassError& error) {
    // The reference side has compiled, so even a required pass fails by the doing of those under test.
    const bool is_rewritten = !job_.request.passes.empty() || is_other_model();
    if (RefusesOption(error) || (!IsPassFault(error) && !is_rewritten)) throw BadInput(error);
    throw;
  } catch (const Error& error) {
    if (is_other_model()) throw;
    throw BadInput(error);
  }
  module = compiled.module;
  try {
    NotePasses(compiled.passes);
  } catch (const Error& error) {
    if (error.code() != Code::kDeadlineExceeded) throw;
    Fail(error.code(), "another rank did not finish compiling in ", job_.request.timeout, " s (see --timeout)");
  }
  return matches ? MatchCommunication(recorder.Finish(module)) : std::nullopt;
}

std::optional<Fault> Side::Prepare(int64_t step) {
  if (std::exchange(step_, step) == step) return std::nullopt;
  Announce("reading its input");
  feeds_ = is_idle_ ? Attrs() : ReadingInput([&] { return source_.ForStep(step); });
  std::string signature;
  for (const std::string& each : peers_.Gather(ShapeSignature(feeds_))) signature += each + ";";
  const auto [entry, is_new] = compilations_.try_emplace(signature);
  current_ = &entry->second;
  if (!is_new) return std::nullopt;
  // Another tool's rewrite is at fault if it needs an input that the model does not.
  if (is_other_model()) RequireFed(job_, source(), feeds_);
  ReadingInput([&] { RequireFed(job_, source(), feeds_); });
  if (!defers_untapped() || gradients_.empty()) {
    if (auto fault = CompileChecked(false, current_->module.emplace())) return fault;
    current_->tapped = *current_->module;
  }
  return gradients_.empty() ? std::nullopt : CompileChecked(true, current_->tapped);
}

const Module& Side::module() {
  if (!current_->module) CompileChecked(false, current_->module.emplace());
  return *current_->module;
}

Tensors Side::Start() {
  Announce("running the startup program");
  const Scope scope;
  if (!job_.request.load.empty() && !is_idle_) {
    ReadingInput([&] { LoadCheckpoint(job_.request.load, source(), declared(), scope); });
  }
  peers_.executor().Run(scope, declared().startup(), FeedsFor(declared().startup(), source_.ForStartup()));
  return VariablesIn(scope, declared());
}

// Without this, an op that reads too early would find the right values still in memory, and a stream with few ops would
// keep one pace for many runs.
void Side::ScrambleDevice(Program next) const {
  if (!peers_.device_varies_schedules()) return;
  constexpr int kLaunchesForANewPace = 12;
  for (const char* op : {"fill_constant", "neg"}) {
    if (FindEntry<TdmOpDefinition>(TDM_INTERFACE_OP, op) == nullptr) return;
  }
  std::set<int> streams;
  for (const Op op : next.ops()) streams.insert(op.get("stream", 0));
  const Module module;
  const Program main = module.main();
  const int64_t elements = temporary_bytes() / SizeOf(DType::kF32) + 1;
  for (const int stream : streams) {
    const Attrs nans{{"shape", Shape{stream == 0 ? elements : 1}}, {"dtype", DType::kF32}, {"value", NAN}};
    const StreamGuard guard(main, stream);
    Value value = main.Create("fill_constant", {}, nans).result();
    for (int i = 0; stream > 0 && i < kLaunchesForANewPace; ++i) value = main.Create("neg", {value}).result();
    main.Output(Str(stream), value);
  }
  peers_.executor().Run(main);
}

Tensors Side::Step(const Tensors& variables) {
  const Program main = module().main();
  AnnounceRun();
  if (role_ == Role::kTested) ScrambleDevice(main);
  const Scope scope;
  for (const auto& [key, shard] : variables) scope.Set(NameOf(key), shard.tensor);
  const Attrs outputs = peers_.executor().Run(scope, main, FeedsFor(main, feeds_));
  Tensors results = VariablesIn(scope, module());
  const KeyedValues values = ResultsOf(main);
  for (const auto& [name, output] : outputs) results[name] = MakeShard(name, output.AsTensor(), values.at(name));
  return results;
}

}  // namespace tandem::harness::compare
