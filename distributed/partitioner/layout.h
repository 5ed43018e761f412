// The partitioner's compact form of meshes and shardings.
#ifndef DISTRIBUTED_PARTITIONER_LAYOUT_H_
#define DISTRIBUTED_PARTITIONER_LAYOUT_H_

#include <array>
#include <cstdint>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "tandem/sharding.h"

namespace tandem::partitioner {

// A mesh axis of more than one rank. Meshes share an axis if they agree on its name and size.
using Axis = char;
// Major first. As a string it needs no allocation, and knows its prefixes.
using AxisList = std::string;
using AxisSet = uint64_t;

inline constexpr int kUnplaced = -1;

// Micro-batches are an axis in time. It comes last on its dimension, and splits what the other axes leave to a rank.
inline constexpr Axis kMicroAxis = 63;
inline constexpr const char* kMicroAxisName = "micro";

constexpr AxisSet Bit(Axis axis) { return AxisSet{1} << axis; }
AxisSet SetOf(const AxisList& axes);
AxisList ListOf(AxisSet axes);

enum class Reduction : uint8_t { kSum, kMax, kMin };
Reduction ParseReduction(const std::string& name);
std::string ToString(Reduction reduction);

struct Layout {
  int mesh = 0;
  std::vector<AxisList> dims = {};
  // The dimension that micro-batches split, or -1.
  int micro_dim = -1;
  AxisSet partial = 0;
  Reduction reduction = Reduction::kSum;

  static Layout Replicated(int mesh, size_t rank) { return {mesh, std::vector<AxisList>(rank)}; }

  // The axes on the dimensions, apart from that of micro-batches.
  AxisSet split_axes() const;
  bool is_split() const { return micro_dim >= 0 || split_axes() != 0; }
  // Whether there is a value for each micro-batch.
  bool is_per_micro() const { return micro_dim >= 0 || (partial & Bit(kMicroAxis)) != 0; }

  friend bool operator==(const Layout& a, const Layout& b) {
    return a.mesh == b.mesh && a.dims == b.dims && a.micro_dim == b.micro_dim && a.partial == b.partial &&
           (a.partial == 0 || a.reduction == b.reduction);
  }
};

// A program has many values and few layouts, so each exists once, and equal layouts have equal addresses.
struct SharedLayout : Layout {
  // As a `shard` attribute, and as the text form spells that.
  Attr attr = {};
  std::string text = {};
};

// A block of a tensor.
struct Box {
  Shape offsets;
  Shape shape;
};

// A module's `pipeline` attribute.
struct Pipeline {
  static Pipeline Of(const Module& module);

  bool present = false;
  std::string axis;
  std::vector<std::string> cuts;
  int micro_batches = 1;
  std::string schedule;
  // The names of the stages' meshes, which completion adds.
  std::vector<std::string> stages;
};

// The meshes of a module. A *position* is an index into a mesh's ranks.
class Topology {
 public:
  explicit Topology(const Module& module);

  const Pipeline& pipeline() const { return pipeline_; }
  int mesh_count() const { return static_cast<int>(grids_.size()); }
  const Mesh& mesh(int index) const { return grids_[index].mesh; }
  AxisSet axes(int mesh) const { return grids_[mesh].axes; }
  // Throws unless the mesh exists and suits the module's ranks.
  int FindMesh(const std::string& name) const;
  // Drops the axes of size 1. Throws for an axis that the mesh lacks.
  AxisList FindAxes(int mesh, const AxisNames& names) const;

  int64_t Size(Axis axis) const { return axis == kMicroAxis ? pipeline_.micro_batches : axes_[axis].second; }
  int64_t Size(const AxisList& axes) const;

  // -1 if the rank is not in the mesh.
  int Position(int mesh, int rank) const { return grids_[mesh].positions[rank]; }
  // Row-major over `axes`.
  int64_t Coordinate(int mesh, int position, const AxisList& axes) const;
  // The position that has that coordinate along `axes`, and is otherwise `position`.
  int WithCoordinate(int mesh, int position, const AxisList& axes, int64_t coordinate) const;
  // The part of a tensor that one position holds in one micro-batch.
  Box ShardOf(const Layout& layout, const Shape& shape, int position, int micro) const;

  const SharedLayout* Share(const Layout& layout) const;
  // The `shard` attribute of a value or variable; errors name it. Without one it is replicated, on the mesh kUnplaced.
  const SharedLayout* LayoutOf(Value value) const;

 private:
  struct Grid {
    Mesh mesh;
    // Why the mesh cannot be used. That is an error only for a tensor that uses it.
    std::string problem = {};
    AxisSet axes = 0;
    // In the mesh's order; kNoAxis for a size of 1.
    AxisList axis_list = {};
    std::array<int, kMicroAxis> strides = {};
    std::vector<int> positions = {};
  };

  void Index(Grid& grid, int world_size);
  Layout Parse(const Sharding& sharding) const;
  Sharding ToSharding(const Layout& layout) const;

  Pipeline pipeline_;
  std::vector<Grid> grids_;
  std::vector<std::pair<std::string, int64_t>> axes_;
  mutable std::unordered_map<std::string, SharedLayout> shared_;
  // By the address of an attribute's parts, which the copy keeps in use.
  mutable std::unordered_map<const TdmAttr*, std::pair<Attr, const SharedLayout*>> parsed_;
  mutable std::array<const SharedLayout*, TDM_MAX_RANK + 1> unplaced_ = {};
};

// Adds numbers and pointers to the key of a hash table.
template <class... Plain>
void AppendBytes(std::string& key, Plain... values) {
  (key.append(reinterpret_cast<const char*>(&values), sizeof(Plain)), ...);
}

}  // namespace tandem::partitioner

#endif  // DISTRIBUTED_PARTITIONER_LAYOUT_H_
