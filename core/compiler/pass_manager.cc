#include "core/compiler/pass_manager.h"

#include <algorithm>
#include <chrono>

#include "core/base/context.h"
#include "core/compiler/pass_list.h"
#include "core/compiler/specialise.h"
#include "core/format/format.h"
#include "core/ir/transform.h"
#include "core/ir/verifier.h"

namespace tandem::core {
namespace {

// For telling whether a module has changed. An imported model's weights would take seconds to print, so they stay
// tensors, which are equal at once if they share their memory.
struct Snapshot {
  explicit Snapshot(const Module& module) {
    for (const Op* op = module.program(TDM_STARTUP).first(); op != nullptr; op = op->next()) {
      if (IsWeight(*op)) weights.push_back(op->attrs().get<Tensor>("value"));
    }
    text = weights.empty() ? PrintText(module) : PrintWithoutWeights(module);
  }

  static bool IsWeight(const Op& op) {
    constexpr int64_t kMostPrinted = 1024;
    return op.kind() == OpKind::kConstant && op.attrs().get<Tensor>("value").elements() > kMostPrinted;
  }

  static std::string PrintWithoutWeights(const Module& module) {
    const ModulePtr copy = Clone(module);
    for (Op* op = copy->program(TDM_STARTUP).first(); op != nullptr; op = op->next()) {
      if (IsWeight(*op)) op->attrs().set("value", Tensor());
    }
    return PrintText(*copy);
  }

  bool operator==(const Snapshot&) const = default;

  std::string text;
  std::vector<Tensor> weights;
};

// The listed passes of the stages after `reached` up to `stop`, and the required ones.
std::vector<ListedPass> PassesToRun(const std::vector<ListedPass>& listed, const Stages& stages, int reached,
                                    int stop) {
  std::vector<ListedPass> passes;
  for (const ListedPass& each : listed) {
    Require(each.stage <= stop, "the pass '", each.name, "' runs in the stage '", each.pass->stage,
            "', but compilation stops after '", stages.name(stop), "'");
    if (each.stage < reached) {
      Fail(Code::kInvalidArgument, "the pass '", each.name, "' runs in the stage '", each.pass->stage,
           "', but the module has already been through '", stages.name(reached), "'; start from the original model");
    }
    passes.push_back(each);
  }
  for (ListedPass& required : RequiredPasses(stages)) {
    if (required.stage > reached && required.stage <= stop) passes.push_back(std::move(required));
  }
  std::ranges::stable_sort(passes, {}, &ListedPass::slot);
  return passes;
}

int LastStage(const std::string& stop_after, const std::vector<ListedPass>& listed, const Stages& stages) {
  if (stop_after == "last-pass") return listed.empty() ? 0 : listed.back().stage;
  return stop_after.empty() ? stages.last() : stages.Index(stop_after);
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

// One module's way through its passes.
class Compilation {
 public:
  Compilation(Module& module, const Attrs& options, const TdmPassObserver* observer)
      : module_(module),
        target_(DescribeTarget(options)),
        observer_(observer),
        context_(nullptr, options.get<Attrs>("context", {})) {}

  // A failure leaves the pass's report in `report`.
  void Run(const ListedPass& listed, Attrs& report) {
    Attrs own{{"name", listed.name},
              {"stage", listed.pass->stage},
              {"index", listed.index},
              {"changed", false},
              {"numerics", listed.pass->numerics},
              {"seconds", 0.0},
              {"required", listed.pass->required != 0}};
    Notify(&TdmPassObserver::before, own);
    const auto start = std::chrono::steady_clock::now();
    try {
      Apply(listed, own);
    } catch (const Error&) {
      report.set("failed_pass", own);
      throw;
    }
    own.set("seconds", std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    Notify(&TdmPassObserver::after, own);
    applied_.push_back(listed.name);
    reports_.push_back(std::move(own));
  }

  const std::vector<Attrs>& reports() const { return reports_; }
  const Attrs& context() const { return context_.entries(); }

 private:
  void Apply(const ListedPass& listed, Attrs& own) {
    TANDEM_LOG(1, "Running the pass ", listed.name);
    const bool required = listed.pass->required != 0;
    // Edits can cancel out, and for a pass under test that decides between `same` and `untested`.
    const auto before = listed.index < 0 ? std::nullopt : std::optional<Snapshot>(module_);
    const auto layouts = required ? std::nullopt : std::optional<OutputLayouts>(module_);
    const uint64_t edits = module_.edits();
    const Attr options = listed.options;
    const Attr applied = applied_;
    const double approximation =
        listed.pass->size >= TDM_END_OF(TdmPass, approximation) ? listed.pass->approximation : 0;
    TdmPassRun run{
        TDM_END_OF(TdmPassRun, approximation),  module_.handle(), options.c(),  target_.c(), listed.pass->numerics,
        reinterpret_cast<TdmAttrs*>(&context_), applied.c(),      approximation};
    InContext([&] { return Str("the pass '", listed.name, "'"); },
              [&] { ThrowIfError(listed.pass->run(listed.pass->data, &run)); });
    own.set("numerics", run.numerics);
    if (run.numerics == TDM_NUMERICS_APPROXIMATES) {
      Require(run.approximation > 0 && run.approximation < 1, "the pass '", listed.name,
              "' approximates, so its `approximation` must be above 0 and below 1, not ", run.approximation);
      own.set("approximation", run.approximation);
    }
    if (module_.edits() == edits) return;
    InContext([&] { return Str("the pass '", listed.name, "' left an invalid program"); }, [&] { Verify(module_); });
    module_.MarkValid();
    if (layouts) layouts->RestoreLost();
    own.set("changed", !before || Snapshot(module_) != *before);
    TANDEM_LOG(3, "After the pass ", listed.name, ":\n", PrintText(module_));
  }

  void Notify(decltype(&TdmPassObserver::before) function, const Attrs& own) const {
    if (observer_ == nullptr || observer_->*function == nullptr) return;
    ThrowIfError((observer_->*function)(observer_->data, Attr(own).c(), module_.handle()));
  }

  Module& module_;
  Attr target_;
  const TdmPassObserver* observer_;
  AttrTable context_;
  std::vector<std::string> applied_;
  std::vector<Attrs> reports_;
};

}  // namespace

void CompileInPlace(Module& module, const Attrs& options, const TdmPassObserver* observer, Attrs* report) {
  Attrs unwanted;
  if (report == nullptr) report = &unwanted;
  const Stages stages;
  const PassList list = SolvePasses(options, stages);
  const int reached = stages.Reached(module);
  const int stop = std::max(reached, LastStage(options.get<std::string>("stop_after", ""), list.passes, stages));
  const std::vector<ListedPass> passes = PassesToRun(list.passes, stages, reached, stop);

  SetRank(module, options, reached >= stages.Index("partition") || module.attrs().get("per_rank", false));
  Verify(module);
  module.MarkValid();
  if (options.has("fetches")) SetFetches(module.main(), options.get<std::vector<std::string>>("fetches"));
  BindFeedShapes(module.program(TDM_STARTUP), {});
  BindFeedShapes(module.main(), options.get<Attrs>("feed_shapes", {}));

  Compilation compilation(module, options, observer);
  for (const ListedPass& listed : passes) compilation.Run(listed, *report);
  const bool is_valid = module.valid_at() == module.edits();
  module.attrs().set("stage", stages.name(stop));
  if (is_valid) module.MarkValid();
  *report = {{"passes", compilation.reports()}, {"notices", list.notices}, {"context", compilation.context()}};
}

void ReopenLastStage(Module& module) { module.attrs().set("stage", "per-rank"); }

bool IsCompiled(const Module& module) {
  const Stages stages;
  return stages.Reached(module) == stages.last();
}

}  // namespace tandem::core
