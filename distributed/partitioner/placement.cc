#include "distributed/partitioner/placement.h"

#include <algorithm>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "distributed/partitioner/timetable.h"

namespace tandem::partitioner {
namespace {

// The mesh that a pipeline divides. Micro-batches alone need none to be declared.
Mesh WholeMesh(const Module& module, const Pipeline& pipeline) {
  const std::vector<Mesh> meshes = Meshes(module);
  for (const Mesh& mesh : meshes) {
    if (mesh.AxisIndex(pipeline.axis) >= 0) return mesh;
  }
  Require(pipeline.cuts.empty(), "no mesh has the axis '", pipeline.axis, "'; add one of size ",
          pipeline.cuts.size() + 1);
  return meshes.empty() ? Mesh::Of("mesh", {{"ranks", module.world_size()}}) : meshes.front();
}

class Placer {
 public:
  // The flags say which data keep the meshes that they have.
  Placer(Graph& graph, bool keeps_variables, bool keeps_values) : graph_(graph) {
    meshes_.reserve(graph.data.size());
    for (const Datum& datum : graph.data) {
      meshes_.push_back((datum.is_variable() ? keeps_variables : keeps_values) ? datum.layout->mesh : kUnplaced);
    }
  }

  // The stages' meshes are numbered in their order, from `first_stage` on.
  void Cut(const std::vector<std::string>& cuts, int first_stage) {
    std::unordered_map<int, int> stage_ends;
    for (const std::string& name : cuts) {
      const Value value = graph_.program.Find(name);
      Require(static_cast<bool>(value), "the pipeline: unknown cut '", name, "'; name a value of the main program");
      const int stage = first_stage + static_cast<int>(stage_ends.size());
      Require(stage_ends.emplace(graph_.index.at(value.c()), stage).second, "the pipeline: the cut '", name,
              "' is given twice");
    }
    for (Node& node : graph_.nodes) {
      int stage = kUnplaced;
      if (IsForward(node.op) && (node.kind == Node::Kind::kCompute || node.kind == Node::Kind::kReshard)) {
        for (const int operand : node.operands()) {
          stage = std::max(stage, mesh(operand) + static_cast<int>(stage_ends.count(operand)));
        }
      }
      for (const int result : node.results()) {
        const auto end = stage_ends.find(result);
        if (end == stage_ends.end()) continue;
        Require(stage <= end->second, "the pipeline: the cut '", graph_.data[result].value.name(),
                "' depends on a cut that is listed after it; list them in the order of the program");
        stage = end->second;
      }
      Put(node, stage);
    }
    FollowUsers(/*forward_only=*/true);
  }

  void Finish(int default_mesh) {
    if (graph_.topology.mesh_count() == 1) {
      for (Node& node : graph_.nodes) Put(node, default_mesh);
    }
    // The forward program settles where the weights are, before their gradients and updates ask.
    for (const bool forward_only : {true, false}) {
      FollowOperands(forward_only);
      FollowUsers(forward_only);
    }
    for (Node& node : graph_.nodes) {
      if (node.mesh != kUnplaced) continue;
      const int wish = Wish(node);
      Put(node, wish == kUnplaced ? default_mesh : wish);
    }
    for (int id = 0; id < std::ssize(meshes_); ++id) {
      graph_.MoveToMesh(graph_.data[id], mesh(id) == kUnplaced ? default_mesh : mesh(id));
    }
  }

 private:
  int& mesh(int datum) { return meshes_[datum]; }
  const Node& producer(int datum) const { return graph_.nodes[graph_.data[datum].producer]; }

  void Put(Node& node, int where) {
    if (where == kUnplaced) return;
    if (node.kind == Node::Kind::kRead) {
      if (mesh(node.data[0]) == kUnplaced) mesh(node.data[0]) = where;
      where = mesh(node.data[0]);
    }
    node.mesh = where;
    for (const int result : node.results()) {
      if (mesh(result) == kUnplaced) mesh(result) = where;
    }
  }

  // A sum of gradients goes where the earliest of them is: towards the owner of a tied weight.
  int WishOfBackward(const Node& node) {
    const auto is_gradient = [&](int operand) {
      return !IsForward(producer(operand).op) && mesh(operand) != kUnplaced;
    };
    if (node.op.is("add") && std::ranges::all_of(node.operands(), is_gradient)) {
      return std::min(mesh(node.data[0]), mesh(node.data[1]));
    }
    const Value forward = graph_.program.Find(node.op.get<std::string>("forward"));
    return forward ? producer(graph_.index.at(forward.c())).mesh : kUnplaced;
  }

  int Wish(const Node& node) {
    for (const int result : node.results()) {
      if (mesh(result) != kUnplaced) return mesh(result);
    }
    if (node.kind == Node::Kind::kRead) return mesh(node.data[0]);
    if (node.kind != Node::Kind::kOutput && node.op.has("forward")) {
      if (const int wish = WishOfBackward(node); wish != kUnplaced) return wish;
    }
    // Weights stay where they are. Tiny variables, such as a step count, are sent like any value.
    constexpr int64_t kTiny = 2;
    int best = kUnplaced;
    std::pair<bool, int64_t> best_weight{false, -1};
    for (const int operand : node.operands()) {
      const int64_t elements = graph_.data[operand].type.elements();
      const std::pair weight{producer(operand).kind == Node::Kind::kRead && elements > kTiny, elements};
      if (mesh(operand) == kUnplaced || weight <= best_weight) continue;
      best_weight = weight;
      best = mesh(operand);
    }
    return best;
  }

  void FollowOperands(bool forward_only) {
    for (Node& node : graph_.nodes) {
      if (node.mesh == kUnplaced && (!forward_only || IsForward(node.op))) Put(node, Wish(node));
    }
  }

  void FollowUsers(bool forward_only) {
    for (auto node = graph_.nodes.rbegin(); node != graph_.nodes.rend(); ++node) {
      if (node->mesh != kUnplaced || (forward_only && !IsForward(node->op))) continue;
      int first = kUnplaced;
      for (const int result : node->results()) {
        for (const int user : graph_.data[result].users) {
          const int where = graph_.nodes[user].mesh;
          if (where != kUnplaced && (first == kUnplaced || where < first)) first = where;
        }
      }
      Put(*node, first);
    }
  }

  Graph& graph_;
  // By datum.
  std::vector<int> meshes_;
};

}  // namespace

void DeclareStages(const Module& module) {
  const Pipeline pipeline = Pipeline::Of(module);
  if (!pipeline.present) return;
  try {
    const Mesh whole = WholeMesh(module, pipeline);
    AddMesh(module, whole);
    const Topology topology(module);
    const int index = topology.FindMesh(whole.name);
    const auto length = static_cast<int>(whole.AxisSize(pipeline.axis));
    const std::vector<StageTimes> timetable = MakeTimetable(pipeline, length);
    Require(std::ssize(whole.ranks) == module.world_size(), "the mesh '", whole.name, "' has ", whole.ranks.size(),
            " ranks, but the run has ", module.world_size());
    std::vector<std::string> names = {whole.name};
    if (timetable.size() > 1) {
      const AxisList axis = topology.FindAxes(index, {pipeline.axis});
      std::vector<Mesh> slices(length, {"", whole.axes, whole.sizes, {}});
      for (int position = 0; position < std::ssize(whole.ranks); ++position) {
        slices[topology.Coordinate(index, position, axis)].ranks.push_back(whole.ranks[position]);
      }
      names.clear();
      for (const StageTimes& times : timetable) {
        Mesh stage = slices[times.position];
        stage.name = Str(whole.name, "_", pipeline.axis, names.size());
        stage.sizes[whole.AxisIndex(pipeline.axis)] = 1;
        Require(!module.get<Attrs>("meshes").has(stage.name.c_str()), "a stage needs the name of the mesh '",
                stage.name, "'; rename that mesh");
        AddMesh(module, stage);
        names.push_back(stage.name);
      }
    }
    auto fields = module.get<Attrs>("pipeline");
    fields.set("stages", names);
    module.set("pipeline", std::move(fields));
  } catch (const Error& error) {
    Fail(error.code(), "the pipeline: ", error.what());
  }
}

void Place(Graph& graph, const Topology& topology, int default_mesh) {
  // In the startup program of a pipeline only the variables are in their stages yet.
  Placer(graph, /*keeps_variables=*/true, /*keeps_values=*/topology.pipeline().stages.size() <= 1).Finish(default_mesh);
}

void PlaceInStages(Graph& graph, const Topology& topology) {
  const int first_stage = topology.FindMesh(topology.pipeline().stages.front());
  Placer placer(graph, /*keeps_variables=*/false, /*keeps_values=*/false);
  placer.Cut(topology.pipeline().cuts, first_stage);
  placer.Finish(first_stage);
}

}  // namespace tandem::partitioner
