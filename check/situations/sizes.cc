#include "check/situations/sizes.h"

#include <algorithm>
#include <functional>
#include <map>

#include "check/model/drawn_feeds.h"

namespace tandem::harness::situations {
namespace {

// `resize` gets a free dimension's size, and its number among the different free dimensions. The batch is number 0.
Attrs ResizedShapes(const Job& job, const SizeFacts& facts, const std::function<int64_t(int64_t, int)>& resize) {
  const Attrs pinned = GivenDims(job.request);
  std::map<std::string, int> numbers;
  Attrs shapes;
  bool differs = false;
  for (const FreeInput& input : facts.inputs) {
    Shape shape = input.shape;
    for (size_t i = 0; i < shape.size(); ++i) {
      if (input.dims[i].empty() || pinned.has(input.dims[i].c_str())) continue;
      // Dimensions with no name are taken to be equal if they have the same position.
      const std::string name = input.dims[i] == "?" ? Str("?", i) : input.dims[i];
      shape[i] = resize(shape[i], numbers.try_emplace(name, i == 0 ? 0 : numbers.size() + 1).first->second);
    }
    differs |= shape != input.shape;
    shapes.set(input.name, shape);
  }
  return differs ? shapes : Attrs();
}

// A long dimension shrinks, since the model may have no room for more, as in a table of positions.
int64_t OddSize(int64_t size, int number) {
  constexpr int64_t kLong = 32;
  return size >= kLong ? std::max<int64_t>(3, (size - 2 - 2 * number) | 1) : (size + 2 + 2 * number) | 1;
}

// Gives, for each axis of the mesh that can grow, the mesh with one more rank along it, and the number of its ranks.
std::vector<std::pair<std::string, int64_t>> LargerMeshes(const Job& job, const SizeFacts& facts,
                                                          const Context& context) {
  constexpr int64_t kMostRanks = 16;
  std::vector<std::pair<std::string, int64_t>> meshes;
  if (job.has_own_mesh) return meshes;
  const std::optional<Mesh> mesh = MeshOf(job.request);
  // Programs that are written per rank, another tool's rewrite among them, are right for their own ranks alone.
  if (!mesh || !facts.takes_more_ranks || context.cluster != nullptr || IsPerRank(job.request.load)) return meshes;
  for (size_t grown = 0; grown < mesh->axes.size(); ++grown) {
    const int64_t size = mesh->sizes[grown];
    const int64_t ranks = job.world_size / size * (size + 1);
    // A pipeline's cuts are for its own number of stages.
    if (size == 1 || mesh->axes[grown] == "pp" || ranks > kMostRanks) continue;
    std::string text;
    for (size_t i = 0; i < mesh->axes.size(); ++i) {
      text += Str(i == 0 ? "" : ",", mesh->axes[i], "=", mesh->sizes[i] + (i == grown ? 1 : 0));
    }
    meshes.emplace_back(text, ranks);
  }
  return meshes;
}

bool TakesOddSizes(const Request& request, const Context& context) {
  return !context.workers.has_model && !IsStoredModel(request) && request.against.empty() &&
         TakesOption(request.model, "odd_sizes");
}

}  // namespace

bool HasPinnedWidths(const Job& job, const Context& context) {
  const Request& request = job.request;
  return TakesOddSizes(request, context) && !(request.load.empty() && request.feeds.empty() && request.batches.empty());
}

SizeFacts FactsOfSizes(const Module& module, const Attrs& feeds) {
  SizeFacts facts{.longest_slice_bound = module.get<int64_t>("longest_slice_bound", 0),
                  .takes_more_ranks = !IsWrittenPerRank(module)};
  // An importer has settled every dimension, and lists those that were free.
  const auto imported = module.get<Attrs>("free_dims", {});
  for (const Op op : InputsOf(module.main())) {
    const auto name = op.get<std::string>("name");
    auto dims = op.get<std::vector<std::string>>("dim_names", {});
    dims.resize(op.result().rank());
    for (int i = 0; i < op.result().rank(); ++i) {
      dims[i] = op.result().dim(i) != kUnknownDim ? "" : dims[i].empty() ? "?" : dims[i];
    }
    dims = imported.get<std::vector<std::string>>(name.c_str(), dims);
    const bool is_free = std::ranges::any_of(dims, [](const std::string& dim) { return !dim.empty(); });
    if (is_free && feeds.has(name.c_str()))
      facts.inputs.push_back({name, feeds.get<Tensor>(name.c_str()).shape(), dims});
  }
  for (const Op op : module.main().ops()) {
    if (!op.is("slice") || IsKnown(op.operand(0).shape())) continue;
    facts.longest_slice_bound = std::max(facts.longest_slice_bound, op.get<int64_t>("stop", 0));
  }
  return facts;
}

std::vector<std::vector<OtherSizes>> ListOtherSizes(const Job& job, const SizeFacts& facts, const Context& context) {
  constexpr int64_t kLongest = 4096;
  const Request& request = job.request;
  const bool is_plain_zoo = TakesOddSizes(request, context) && !HasPinnedWidths(job, context);
  std::vector<OtherSizes> sizes = {
      is_plain_zoo ? OtherSizes{"odd sizes", {{"odd_sizes", true}}}
                   : OtherSizes{"odd sizes", {}, ResizedShapes(job, facts, OddSize)},
      {"free dimensions of 1", {}, ResizedShapes(job, facts, [](int64_t, int) { return 1; })}};
  if (const int64_t bound = facts.longest_slice_bound; bound > 0 && bound <= kLongest) {
    const auto past_bound = [&](int64_t size, int number) { return std::max(size, bound + 1 + 2 * number); };
    const auto all_but_batch = [&](int64_t size, int number) { return number == 0 ? size : past_bound(size, number); };
    Attrs shapes = ResizedShapes(job, facts, all_but_batch);
    sizes.push_back(
        {Str("free dimensions above ", bound), {}, shapes.empty() ? ResizedShapes(job, facts, past_bound) : shapes});
  }
  // Each is just past a power of two at which tiles and narrow types end. The batch is small, to keep them quick.
  if (is_plain_zoo && TakesOption(request.model, "sequence") && TakesOption(request.model, "vocabulary")) {
    sizes.push_back({"a sequence of 259", {{"sequence", 259}, {"batch", 1}}});
    if (facts.narrows_integers) {
      sizes.push_back({"a vocabulary of 70001", {{"vocabulary", 70001}, {"sequence", 16}, {"batch", 2}}});
    }
  }
  std::erase_if(sizes,
                [](const OtherSizes& other) { return other.model_options.empty() && other.feed_shapes.empty(); });

  std::vector<std::vector<OtherSizes>> list;
  for (const auto& [mesh, ranks] : LargerMeshes(job, facts, context)) {
    const std::string where = request.mesh.empty() ? Str(ranks, " ranks") : mesh;
    const OtherSizes only_ranks{where, {}, {}, mesh};
    if (sizes.empty()) {
      list.push_back({only_ranks});
      continue;
    }
    const OtherSizes only_sizes = sizes.front();
    sizes.erase(sizes.begin());
    list.push_back(
        {{Str(only_sizes.description, " on ", where), only_sizes.model_options, only_sizes.feed_shapes, mesh},
         only_sizes,
         only_ranks});
  }
  for (const OtherSizes& other : sizes) list.push_back({other});
  return list;
}

}  // namespace tandem::harness::situations
