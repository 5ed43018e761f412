#include "distributed/partitioner/schedule.h"

#include <algorithm>
#include <limits>
#include <set>
#include <span>
#include <utility>

#include "distributed/partitioner/moves.h"
#include "distributed/partitioner/timetable.h"

namespace tandem::partitioner {
namespace {

constexpr int kNoDeadline = std::numeric_limits<int>::max();

class Scheduler {
 public:
  Scheduler(const Graph& graph, const Topology& topology)
      : graph_(graph), pipeline_(topology.pipeline()), stage_of_mesh_(topology.mesh_count()) {
    if (!pipeline_.present) return;
    Require(pipeline_.stages.size() == pipeline_.cuts.size() + 1, "the pipeline: the cuts ", pipeline_.cuts,
            " do not make the stages ", pipeline_.stages, "; set the pipeline before the stage 'complete'");
    // Stages at one position of the pipeline's axis have the same ranks.
    std::set<int> first_ranks;
    for (int stage = 0; stage < std::ssize(pipeline_.stages); ++stage) {
      const int mesh = topology.FindMesh(pipeline_.stages[stage]);
      stage_of_mesh_[mesh] = stage;
      first_ranks.insert(topology.mesh(mesh).ranks.front());
    }
    timetable_ = MakeTimetable(pipeline_, static_cast<int>(first_ranks.size()));
  }

  std::vector<Task> Run() && {
    Unroll();
    if (!pipeline_.present) return std::move(tasks_);
    FindWeightGradients();
    PullDeadlinesForward();
    WaitForOperands();
    std::ranges::stable_sort(tasks_, {}, [](const Task& task) { return std::pair(task.tick, task.is_transfer); });
    return std::move(tasks_);
  }

 private:
  // What is known of a node. Its tasks are tasks_[first] to tasks_[first + count - 1].
  struct Runs {
    int first;
    int count;
    How how;
    bool is_weight_gradient = false;
  };

  int PlannedTick(int id, int micro) const {
    const Node& node = graph_.nodes[id];
    const StageTimes& times = timetable_[stage_of_mesh_[node.mesh]];
    if (IsForward(node.op)) return times.forward[micro];
    return runs_[id].is_weight_gradient ? times.weight_gradient[micro] : times.input_gradient[micro];
  }

  // The weights' half of the backward pass is the ops whose results are all summed over micro-batches, and the chains
  // of ops that serve only one of those.
  void FindWeightGradients() {
    const auto is_addend = [&](int result) { return (graph_.data[result].layout->partial & Bit(kMicroAxis)) != 0; };
    for (size_t id = graph_.nodes.size(); id-- > 0;) {
      const Node& node = graph_.nodes[id];
      if (runs_[id].count == 1 || node.results().empty() || IsForward(node.op)) continue;
      const auto& users = graph_.data[node.results()[0]].users;
      const bool serves_one = node.results().size() == 1 && users.size() == 1 && runs_[users[0]].is_weight_gradient &&
                              graph_.nodes[users[0]].mesh == node.mesh;
      runs_[id].is_weight_gradient = serves_one || std::ranges::all_of(node.results(), is_addend);
    }
  }

  void Unroll() {
    for (int id = 0; id < std::ssize(graph_.nodes); ++id) {
      const Node& node = graph_.nodes[id];
      const How how = node.kind == Node::Kind::kReshard ? ParseHow(node.op.get<std::string>("how")) : How::kIdentity;
      const bool per_micro = how != How::kJoin && std::ranges::any_of(node.data, [&](int datum) {
                               return graph_.data[datum].layout->is_per_micro();
                             });
      const int count = per_micro ? pipeline_.micro_batches : 1;
      Require(std::ssize(tasks_) + count <= kMaxTasks, "the pipeline: ", pipeline_.micro_batches,
              " micro-batches make more than ", kMaxTasks, " ops; use fewer");
      runs_.push_back({static_cast<int>(tasks_.size()), count, how});
      for (int micro = 0; micro < count; ++micro) tasks_.push_back({id, micro, 0, how == How::kTransfer});
    }
  }

  // Transfers, sums over micro-batches and whatever runs once go as early as they can.
  bool FollowsPlan(int id) const {
    const Runs& runs = runs_[id];
    if (runs.how == How::kTransfer || runs.how == How::kAccumulate) return false;
    return runs.count > 1;
  }

  // A transfer arrives in the next tick. So does a sum over micro-batches, lest the update hold up the last send.
  int Delay(int id) const { return runs_[id].how == How::kTransfer || runs_[id].how == How::kAccumulate ? 1 : 0; }

  // The tasks that make what `task` reads of a datum.
  std::span<Task> Sources(const Task& task, int datum) {
    const Datum& operand = graph_.data[datum];
    if (operand.is_variable()) return {};
    const Runs& runs = runs_[operand.producer];
    const std::span<Task> all(&tasks_[runs.first], runs.count);
    if (operand.layout->is_per_micro()) return runs_[task.node].count > 1 ? all.subspan(task.micro, 1) : all;
    return runs.how == How::kAccumulate ? all : all.first(1);
  }

  // What the backward work needs of every micro-batch, such as a count of labels, must not wait for its own turn.
  void PullDeadlinesForward() {
    for (Task& task : tasks_) {
      task.tick = FollowsPlan(task.node) ? PlannedTick(task.node, task.micro) : kNoDeadline;
    }
    for (auto task = tasks_.rbegin(); task != tasks_.rend(); ++task) {
      if (task->tick == kNoDeadline) continue;
      for (const int operand : graph_.nodes[task->node].operands()) {
        for (Task& source : Sources(*task, operand))
          source.tick = std::min(source.tick, task->tick - Delay(source.node));
      }
    }
  }

  void WaitForOperands() {
    for (Task& task : tasks_) {
      task.tick = FollowsPlan(task.node) ? std::max(task.tick, 0) : 0;
      if (task.micro > 0) task.tick = std::max(task.tick, tasks_[runs_[task.node].first + task.micro - 1].tick);
      for (const int operand : graph_.nodes[task.node].operands()) {
        for (const Task& source : Sources(task, operand))
          task.tick = std::max(task.tick, source.tick + Delay(source.node));
      }
    }
  }

  const Graph& graph_;
  const Pipeline& pipeline_;
  std::vector<int> stage_of_mesh_;
  std::vector<StageTimes> timetable_;
  std::vector<Runs> runs_;
  std::vector<Task> tasks_;
};

}  // namespace

std::vector<Task> Schedule(const Graph& graph, const Topology& topology) { return Scheduler(graph, topology).Run(); }

}  // namespace tandem::partitioner
