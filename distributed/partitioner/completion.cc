// Propagates shardings through the ops' rules until nothing changes.
#include <algorithm>
#include <array>
#include <functional>
#include <queue>
#include <string>
#include <unordered_map>
#include <vector>

#include "distributed/partitioner/catalog.h"
#include "distributed/partitioner/factors.h"
#include "distributed/partitioner/placement.h"
#include "distributed/partitioner/steps.h"
#include "tandem/op_definition.h"

namespace tandem::partitioner {
namespace {

// Axis lists only grow, so this ends.
class Propagation {
 public:
  // `closed` marks the data whose axes are given. Variables take no micro-batches and none of `batch_axes`.
  Propagation(Graph& graph, const Topology& topology, const Catalog& catalog, const std::vector<bool>& closed,
              AxisSet batch_axes)
      : graph_(graph), topology_(topology), catalog_(catalog), closed_(closed), batch_axes_(batch_axes) {}

  void Run() {
    rules_.reserve(graph_.nodes.size());
    for (const Node& node : graph_.nodes) rules_.push_back(book_.Find(graph_, node));
    queued_.assign(graph_.nodes.size(), false);
    for (int id = 0; id < std::ssize(graph_.nodes); ++id) Enqueue(id);
    for (size_t turn = 0; turn < queues_.size();) {
      if (queues_[turn].empty()) {
        ++turn;
        continue;
      }
      const int id = queues_[turn].top();
      queues_[turn].pop();
      Visit(id, turn == kContested);
      turn = 0;
    }
  }

 private:
  // Ops that only pass axes on settle first. Those whose factors compete for an axis wait for all the others.
  static constexpr size_t kPlain = 0, kReducing = 1, kContested = 2;

  void Enqueue(int id) {
    if (id < 0 || queued_[id] || rules_[id] == nullptr) return;
    queued_[id] = true;
    queues_[rules_[id]->reduces ? kReducing : kPlain].push(id);
  }

  // What an op would have of its tensors.
  struct Proposal {
    bool contested = false;
    Layouts layouts;
  };

  WholeFactors TreatmentOfWholeFactors(Op op) const {
    if ((catalog_.Offers(op.name()) >> TDM_OFFER_SPLIT_WHOLE & 1) != 0) return WholeFactors::kShare;
    return catalog_.SplitsWhole(op.name()) ? WholeFactors::kSplit : WholeFactors::kKeep;
  }

  const Proposal& Propose(const Node& node, const Rule& rule) {
    MakeKey(key_, rule, graph_, node);
    const auto [entry, is_new] = proposals_.try_emplace(key_);
    Proposal& proposal = entry->second;
    if (!is_new) return proposal;
    const AxisSet allowed = node.kind == Node::Kind::kReshard ? 0 : topology_.axes(node.mesh);
    Assignment assignment = Assign(rule, graph_, node, topology_, allowed, TreatmentOfWholeFactors(node.op));
    proposal.contested = assignment.contested;
    // A whole factor that an implementation may split keeps its axes from the others, but passes them on only if
    // it shares them: an op whose every side is split along an axis gives results that are split too.
    for (size_t i = 0; i < assignment.axes.size(); ++i) {
      const bool shares = (SetOf(assignment.axes[i]) & assignment.shared) != 0;
      if (rule.factors[i].kind == FactorKind::kWhole && !shares) assignment.axes[i].clear();
    }
    for (int i = 0; i < std::ssize(node.data); ++i) {
      proposal.layouts.push_back(topology_.Share(Project(rule, assignment, i, node.mesh)));
    }
    return proposal;
  }

  void Visit(int id, bool settle_contest) {
    const Node& node = graph_.nodes[id];
    const Proposal& proposal = Propose(node, *rules_[id]);
    if (proposal.contested && !settle_contest) {
      queues_[kContested].push(id);
      return;
    }
    for (int i = 0; i < std::ssize(node.data); ++i) {
      if (!Grow(node.data[i], *proposal.layouts[i])) continue;
      const Datum& datum = graph_.data[node.data[i]];
      Enqueue(datum.producer);
      for (const int user : datum.users) Enqueue(user);
    }
    queued_[id] = false;
  }

  bool Grow(int id, const SharedLayout& proposal) {
    Datum& datum = graph_.data[id];
    if (datum.layout == &proposal) return false;
    Layout layout = *datum.layout;
    const bool is_state = datum.is_variable() || graph_.nodes[datum.producer].kind == Node::Kind::kRead;
    bool changed = !is_state && layout.micro_dim < 0 && proposal.micro_dim >= 0;
    if (changed) layout.micro_dim = proposal.micro_dim;
    AxisSet free = topology_.axes(layout.mesh) & ~layout.split_axes() & ~(is_state ? batch_axes_ : 0);
    for (size_t dim = 0; !closed_[id] && dim < layout.dims.size(); ++dim) {
      AxisList& axes = layout.dims[dim];
      const AxisList& wanted = proposal.dims[dim];
      while (axes.size() < wanted.size() && wanted.starts_with(axes) && (free & Bit(wanted[axes.size()])) != 0) {
        axes.push_back(wanted[axes.size()]);
        free &= ~Bit(axes.back());
        changed = true;
      }
    }
    if (changed) datum.layout = topology_.Share(layout);
    return changed;
  }

  Graph& graph_;
  const Topology& topology_;
  const Catalog& catalog_;
  const std::vector<bool>& closed_;
  const AxisSet batch_axes_;
  RuleBook book_;
  std::string key_;
  std::unordered_map<std::string, Proposal> proposals_;
  std::vector<const Rule*> rules_;
  std::vector<bool> queued_;
  std::array<std::priority_queue<int, std::vector<int>, std::greater<>>, kContested + 1> queues_;
};

// Gives each user of a constant its own, which it can then shard and place as it likes.
void SplitConstants(Program program) {
  for (const Op op : program.ops()) {
    if (op.operand_count() > 0 || op.result_count() != 1 || op.has_effect() || KindOf(op) != Node::Kind::kCompute) {
      continue;
    }
    const Value constant = op.result();
    if (constant.use_count() < 2 || constant.has("shard")) continue;
    const std::vector<Op> users = constant.users();
    const InsertAfter cursor(op);
    for (const Op user : users) {
      Value copy;
      for (int i = 0; user != users.front() && i < user.operand_count(); ++i) {
        if (user.operand(i) != constant) continue;
        if (!copy) copy = program.CreateTyped(op.name(), {}, op.attrs(), {constant.type()}).result();
        user.set_operand(i, copy);
      }
    }
  }
}

// An annotation on the value of a `read` is meant for the variable, unless that has its own.
void AnnotateReadVariables(const Module& module) {
  for (Op op = module.main().first(); op; op = op.next()) {
    if (!op.is("read") || !op.result().has("shard")) continue;
    const Value variable = module.FindVariable(op.get<std::string>("name"));
    if (!variable.has("shard")) variable.set("shard", op.result().attr("shard"));
  }
}

class Completer {
 public:
  Completer(const Module& module, const Catalog& catalog) : module_(module), topology_(module), catalog_(catalog) {}

  void Run() {
    Graph main(module_.main(), topology_);
    std::vector<bool> annotated = FindAnnotations(main);
    CheckMeshes(main);
    if (topology_.pipeline().stages.size() > 1) {
      PlaceInStages(main, topology_);
    } else {
      Place(main, topology_, default_mesh_);
    }
    const AxisSet batch_axes = SplitInputsIntoMicroBatches(main);
    Finish(main, annotated, batch_axes);

    // The variables now have the shardings that suit the main program, and the startup program follows them.
    Graph startup(module_.startup(), topology_);
    annotated = FindAnnotations(startup);
    Place(startup, topology_, default_mesh_);
    Finish(startup, annotated, 0);
  }

 private:
  static std::vector<bool> FindAnnotations(const Graph& graph) {
    std::vector<bool> annotated;
    annotated.reserve(graph.data.size());
    for (const Datum& datum : graph.data) {
      annotated.push_back(datum.layout->mesh != kUnplaced);
      if (!annotated.back()) continue;
      Require((datum.layout->partial & Bit(kMicroAxis)) == 0, "the sharding of '", datum.value.name(),
              "': an annotation cannot be partial over micro-batches");
      Require(!datum.is_variable() || (datum.layout->partial == 0 && datum.layout->micro_dim < 0), "the sharding of '",
              datum.value.name(), "': a variable can be neither partial nor split into micro-batches");
    }
    return annotated;
  }

  // Finds the default mesh, and checks that every rank has something to do.
  void CheckMeshes(const Graph& main) {
    if (!topology_.pipeline().stages.empty()) {
      default_mesh_ = topology_.FindMesh(topology_.pipeline().stages.front());
      return;
    }
    std::vector<bool> used(topology_.mesh_count());
    Value first;
    const auto note = [&](Value value, int mesh) {
      if (mesh == kUnplaced) return;
      used[mesh] = true;
      if (first) return;
      first = value;
      default_mesh_ = mesh;
    };
    for (const Datum& datum : main.data) note(datum.value, datum.layout->mesh);
    for (Op op = module_.startup().first(); op; op = op.next()) {
      for (int i = 0; i < op.result_count(); ++i) note(op.result(i), topology_.LayoutOf(op.result(i))->mesh);
    }
    for (int rank = 0; first && rank < module_.world_size(); ++rank) {
      bool found = false;
      for (int mesh = 0; mesh < topology_.mesh_count(); ++mesh)
        found |= used[mesh] && topology_.Position(mesh, rank) >= 0;
      if (found) continue;
      Fail(Code::kInvalidArgument, "the sharding of '", first.name(), "': the mesh '",
           topology_.mesh(default_mesh_).name, "' has ", topology_.mesh(default_mesh_).ranks.size(),
           " ranks, but the run has ", module_.world_size(), ", and no annotation uses rank ", rank,
           "; change the mesh or the number of ranks");
    }
  }

  // Micro-batches split the inputs that have as many rows as the first. Returns the axes that split inputs' rows.
  AxisSet SplitInputsIntoMicroBatches(Graph& graph) const {
    AxisSet batch_axes = 0;
    int64_t rows = -1;
    for (const Node& node : graph.nodes) {
      if (node.kind != Node::Kind::kInput) continue;
      Datum& input = graph.data[node.data[0]];
      if (input.type.rank() == 0) continue;
      batch_axes |= SetOf(input.layout->dims[0]);
      if (rows < 0) rows = input.type.shape[0];
      if (topology_.pipeline().micro_batches > 1 && input.type.shape[0] == rows && input.layout->micro_dim < 0) {
        Layout layout = *input.layout;
        layout.micro_dim = 0;
        input.layout = topology_.Share(layout);
      }
    }
    return batch_axes;
  }

  void Finish(Graph& graph, const std::vector<bool>& annotated, AxisSet batch_axes) const {
    std::vector<bool> closed = annotated;
    for (size_t id = 0; id < graph.data.size(); ++id) {
      const Datum& datum = graph.data[id];
      if (!annotated[id]) continue;
      Require(((datum.layout->split_axes() | datum.layout->partial) & ~topology_.axes(datum.layout->mesh)) == 0,
              "the sharding of '", datum.value.name(), "': it uses an axis that the pipeline's stages lack, such as '",
              topology_.pipeline().axis, "'");
      if (!datum.is_variable()) continue;
      // What is read from an annotated variable is sharded as that is.
      for (const int read : datum.users) {
        const int result = graph.nodes[read].results()[0];
        if (!closed[result]) graph.data[result].layout = datum.layout;
        closed[result] = true;
      }
    }
    Propagation(graph, topology_, catalog_, closed, batch_axes).Run();
    for (size_t id = 0; id < graph.data.size(); ++id) {
      const Datum& datum = graph.data[id];
      SetSharding(datum.value, datum.layout->attr);
      if (annotated[id] && !(datum.is_variable() && graph.program == module_.startup()))
        datum.value.set("annotated", true);
    }
  }

  const Module& module_;
  const Topology topology_;
  const Catalog& catalog_;
  int default_mesh_ = 0;
};

}  // namespace

void CompleteShardings(const Module& module) {
  const Catalog catalog;
  for (const Program program : module.programs()) {
    DecomposeWhere(program, [&](Op op) {
      return !op.is("reshard") && FindEntry<TdmShardingRule>(TDM_INTERFACE_SHARDING_RULE, op.name()) == nullptr &&
             catalog.Offers(op.name()) == 0;
    });
    SplitConstants(program);
  }
  AnnotateReadVariables(module);
  DeclareStages(module);
  Completer(module, catalog).Run();
}

}  // namespace tandem::partitioner
