#include "distributed/partitioner/schedule.h"

#include <algorithm>
#include <limits>
#include <span>
#include <utility>

#include "distributed/partitioner/moves.h"

namespace tandem::partitioner {
namespace {

constexpr int kNoDeadline = std::numeric_limits<int>::max();
constexpr int64_t kMaxTasks = 10'000'000;

class Scheduler {
 public:
  Scheduler(const Graph& graph, const Topology& topology)
      : graph_(graph), pipeline_(topology.pipeline()), stage_of_mesh_(topology.mesh_count()) {
    for (int stage = 0; stage < std::ssize(pipeline_.stages); ++stage) {
      stage_of_mesh_[topology.FindMesh(pipeline_.stages[stage])] = stage;
    }
  }

  std::vector<Task> Run() && {
    Unroll();
    if (!pipeline_.present) return std::move(tasks_);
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
  };

  // With S stages, 1F1B has stage s run forward i at s + 2i and backward i in the gaps, so S - s are in flight.
  int PlannedTick(const Node& node, int micro) const {
    const int stage = stage_of_mesh_[node.mesh];
    const int stages = static_cast<int>(pipeline_.stages.size());
    const int pace = pipeline_.one_forward_one_backward ? 2 : 1;
    if (IsForward(node.op)) return stage + pace * micro;
    const int turn = stages + (pipeline_.one_forward_one_backward ? 0 : pipeline_.micro_batches - 1);
    return turn + (stages - 1 - stage) + pace * micro;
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
      task.tick = FollowsPlan(task.node) ? PlannedTick(graph_.nodes[task.node], task.micro) : kNoDeadline;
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
  std::vector<Runs> runs_;
  std::vector<Task> tasks_;
};

}  // namespace

std::vector<Task> Schedule(const Graph& graph, const Topology& topology) { return Scheduler(graph, topology).Run(); }

}  // namespace tandem::partitioner
