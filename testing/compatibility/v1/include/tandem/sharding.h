// Meshes, and how a tensor is laid out over one.
#ifndef TANDEM_SHARDING_H_
#define TANDEM_SHARDING_H_

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "tandem/ir.h"

namespace tandem {

using AxisNames = std::vector<std::string>;

// Ordered, named axes over a list of ranks, in row-major order.
struct Mesh {
  std::string name;
  AxisNames axes;
  Shape sizes;
  std::vector<int> ranks;

  // Over the ranks 0 to N-1: Mesh::Of("mesh", {{"dp", 2}, {"tp", 2}}).
  static Mesh Of(std::string name, const std::vector<std::pair<std::string, int64_t>>& axes) {
    Mesh mesh{std::move(name), {}, {}, {}};
    for (const auto& [axis, size] : axes) {
      Require(size > 0, "the mesh axis '", axis, "' needs a positive size, not ", size);
      mesh.axes.push_back(axis);
      mesh.sizes.push_back(size);
    }
    constexpr int kMaxRanks = 65536;
    Require(ElementCount(mesh.sizes) <= kMaxRanks, "a mesh has at most ", kMaxRanks, " ranks");
    for (int rank = 0; rank < ElementCount(mesh.sizes); ++rank) mesh.ranks.push_back(rank);
    return mesh;
  }

  // -1 if there is no such axis.
  int AxisIndex(const std::string& axis) const {
    const auto found = std::find(axes.begin(), axes.end(), axis);
    return found == axes.end() ? -1 : static_cast<int>(found - axes.begin());
  }
  // 1 if there is no such axis.
  int64_t AxisSize(const std::string& axis) const { return AxisIndex(axis) < 0 ? 1 : sizes[AxisIndex(axis)]; }
};

inline void AddMesh(const Module& module, const Mesh& mesh) {
  auto meshes = module.get<Attrs>("meshes", {});
  meshes.set(mesh.name, Attrs{{"axes", mesh.axes}, {"sizes", mesh.sizes}, {"ranks", mesh.ranks}});
  module.set("meshes", std::move(meshes));
}

// In the order of declaration.
inline std::vector<Mesh> Meshes(const Module& module) {
  std::vector<Mesh> meshes;
  for (const auto& [name, attr] : module.get<Attrs>("meshes", {})) {
    const Attrs fields = attr.AsDict();
    meshes.push_back(
        {name, fields.get<AxisNames>("axes"), fields.get<Shape>("sizes"), fields.get<std::vector<int>>("ranks")});
  }
  return meshes;
}

// The `shard` attribute of a value or variable.
struct Sharding {
  std::string mesh;
  // Per dimension, the axes that split it, major first.
  std::vector<AxisNames> dims;
  // The axes over which a reduction is still pending, and which one: "sum", "max" or "min".
  AxisNames partial = {};
  std::string reduction = "sum";

  Attr ToAttr() const { return Attr::Sequence(Attr::Kind::kSharding, {mesh, dims, partial, reduction}); }
  static Sharding FromAttr(const Attr& attr) {
    Require(attr.kind() == Attr::Kind::kSharding, "expected a sharding, but got ", Attr::KindName(attr.kind()));
    const std::vector<Attr> parts = attr.AsList();
    Require(parts.size() == 4, "a sharding has 4 parts, not ", parts.size());
    return {parts[0].AsString(), parts[1].As<std::vector<AxisNames>>(), parts[2].As<AxisNames>(), parts[3].AsString()};
  }

  friend bool operator==(const Sharding& a, const Sharding& b) {
    return a.mesh == b.mesh && a.dims == b.dims && a.partial == b.partial &&
           (a.partial.empty() || a.reduction == b.reduction);
  }
  friend bool operator!=(const Sharding& a, const Sharding& b) { return !(a == b); }
};

// Annotates a value, or the variable that it reads. `dims` has "_", an axis, or "a+b" for each dimension.
inline Value ShardTensor(Value value, const Mesh& mesh, const std::vector<std::string>& dims) {
  Sharding sharding{mesh.name, {}};
  for (const std::string& dim : dims) {
    AxisNames& axes = sharding.dims.emplace_back();
    for (size_t start = 0; dim != "_" && start <= dim.size(); start += axes.back().size() + 1) {
      axes.push_back(dim.substr(start, dim.find('+', start) - start));
    }
  }
  const Op producer = value.producer();
  if (producer) AddMesh(producer.program().module(), mesh);
  const Value annotated =
      producer.is("read") ? producer.program().module().FindVariable(producer.get<std::string>("name")) : value;
  annotated.set("shard", sharding.ToAttr());
  return value;
}

}  // namespace tandem

#endif  // TANDEM_SHARDING_H_
