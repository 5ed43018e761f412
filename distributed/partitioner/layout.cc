#include "distributed/partitioner/layout.h"

#include <algorithm>
#include <bit>

#include "absl/strings/str_join.h"

namespace tandem::partitioner {
namespace {

constexpr Axis kNoAxis = 64;

// Narrows a range to one of `count` parts. Each has the rounded-up share, until nothing is left.
void Narrow(int64_t& offset, int64_t& length, int64_t count, int64_t index) {
  const int64_t share = (length + count - 1) / count;
  const int64_t start = std::min(length, index * share);
  offset += start;
  length = std::min(share, length - start);
}

}  // namespace

AxisSet SetOf(const AxisList& axes) {
  AxisSet set = 0;
  for (const Axis axis : axes) set |= Bit(axis);
  return set;
}

AxisList ListOf(AxisSet axes) {
  AxisList list;
  for (; axes != 0; axes &= axes - 1) list.push_back(static_cast<Axis>(std::countr_zero(axes)));
  return list;
}

Reduction ParseReduction(const std::string& name) {
  for (const Reduction reduction : {Reduction::kSum, Reduction::kMax, Reduction::kMin}) {
    if (name == ToString(reduction)) return reduction;
  }
  Fail(Code::kInvalidArgument, "unknown reduction '", name, "'; use sum, max or min");
}

std::string ToString(Reduction reduction) {
  constexpr const char* kNames[] = {"sum", "max", "min"};
  return kNames[static_cast<int>(reduction)];
}

AxisSet Layout::split_axes() const {
  AxisSet set = 0;
  for (const AxisList& axes : dims) set |= SetOf(axes);
  return set;
}

Pipeline Pipeline::Of(const Module& module) {
  Pipeline pipeline;
  if (!module.has("pipeline")) return pipeline;
  try {
    const auto fields = module.get<Attrs>("pipeline");
    const AxisNames known = {"axis", "cuts", "micro_batches", "schedule", "stages"};
    for (const auto& [name, value] : fields) {
      Require(std::ranges::count(known, name) == 1, "unknown field '", name,
              "'; use axis, cuts, micro_batches and schedule");
    }
    pipeline.present = true;
    pipeline.axis = fields.get<std::string>("axis", "pp");
    pipeline.cuts = fields.get<std::vector<std::string>>("cuts", {});
    pipeline.stages = fields.get<std::vector<std::string>>("stages", {});
    pipeline.micro_batches = fields.get<int>("micro_batches", 1);
    Require(pipeline.micro_batches > 0, "micro_batches must be positive, not ", pipeline.micro_batches);
    pipeline.schedule = fields.get<std::string>("schedule", "1f1b");
  } catch (const Error& error) {
    Fail(error.code(), "the pipeline: ", error.what());
  }
  return pipeline;
}

Topology::Topology(const Module& module) : pipeline_(Pipeline::Of(module)) {
  for (Mesh& mesh : Meshes(module)) {
    Grid& grid = grids_.emplace_back(Grid{std::move(mesh)});
    try {
      Index(grid, module.world_size());
    } catch (const Error& error) {
      grid.problem = error.what();
    }
  }
}

// The verifier has checked that the mesh is well-formed.
void Topology::Index(Grid& grid, int world_size) {
  const Mesh& mesh = grid.mesh;
  int64_t stride = ElementCount(mesh.sizes);
  grid.positions.assign(world_size, -1);
  for (int position = 0; position < std::ssize(mesh.ranks); ++position) {
    const int rank = mesh.ranks[position];
    Require(rank >= 0 && rank < world_size, "has the rank ", rank, ", but the run has ", world_size,
            " ranks; change the mesh or the number of ranks");
    grid.positions[rank] = position;
  }
  for (int i = 0; i < std::ssize(mesh.axes); ++i) {
    Require(mesh.axes[i] != kMicroAxisName || pipeline_.micro_batches == 1, "has an axis called '", kMicroAxisName,
            "', which stands for micro-batches; rename it");
    stride /= mesh.sizes[i];
    Axis axis = kNoAxis;
    if (mesh.sizes[i] > 1) {
      const std::pair wanted(mesh.axes[i], mesh.sizes[i]);
      axis = static_cast<Axis>(std::ranges::find(axes_, wanted) - axes_.begin());
      Require(axis < kMicroAxis, "is past the limit of ", int{kMicroAxis}, " different axes in a module");
      if (axis == std::ssize(axes_)) axes_.push_back(wanted);
      grid.axes |= Bit(axis);
      grid.strides[axis] = static_cast<int>(stride);
    }
    grid.axis_list.push_back(axis);
  }
}

int Topology::FindMesh(const std::string& name) const {
  std::vector<std::string> names;
  for (const Grid& grid : grids_) {
    if (grid.mesh.name == name) {
      Require(grid.problem.empty(), "the mesh '", name, "' ", grid.problem);
      return static_cast<int>(names.size());
    }
    names.push_back(grid.mesh.name);
  }
  Fail(Code::kInvalidArgument, "unknown mesh '", name, "'; ",
       names.empty() ? "declare it" : "the module has " + absl::StrJoin(names, ", "));
}

AxisList Topology::FindAxes(int mesh, const AxisNames& names) const {
  const Grid& grid = grids_[mesh];
  AxisList axes;
  for (const std::string& name : names) {
    if (name == kMicroAxisName && pipeline_.micro_batches > 1) {
      axes.push_back(kMicroAxis);
      continue;
    }
    const int index = grid.mesh.AxisIndex(name);
    if (index < 0) {
      Fail(Code::kInvalidArgument, "unknown axis '", name, "'; the mesh '", grid.mesh.name, "' has ",
           absl::StrJoin(grid.mesh.axes, ", "));
    }
    if (grid.axis_list[index] != kNoAxis) axes.push_back(grid.axis_list[index]);
  }
  return axes;
}

int64_t Topology::Size(const AxisList& axes) const {
  int64_t size = 1;
  for (const Axis axis : axes) size *= Size(axis);
  return size;
}

int64_t Topology::Coordinate(int mesh, int position, const AxisList& axes) const {
  int64_t coordinate = 0;
  for (const Axis axis : axes)
    coordinate = coordinate * Size(axis) + position / grids_[mesh].strides[axis] % Size(axis);
  return coordinate;
}

int Topology::WithCoordinate(int mesh, int position, const AxisList& axes, int64_t coordinate) const {
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    const int stride = grids_[mesh].strides[*axis];
    const int64_t size = Size(*axis);
    position += static_cast<int>(coordinate % size - position / stride % size) * stride;
    coordinate /= size;
  }
  return position;
}

Box Topology::ShardOf(const Layout& layout, const Shape& shape, int position, int micro) const {
  Box box{Shape(shape.size()), shape};
  for (int dim = 0; dim < std::ssize(shape); ++dim) {
    const AxisList& axes = layout.dims[dim];
    if (!axes.empty()) Narrow(box.offsets[dim], box.shape[dim], Size(axes), Coordinate(layout.mesh, position, axes));
    if (dim == layout.micro_dim) Narrow(box.offsets[dim], box.shape[dim], pipeline_.micro_batches, micro);
  }
  return box;
}

Layout Topology::Parse(const Sharding& sharding) const {
  Layout layout{FindMesh(sharding.mesh)};
  AxisNames used = sharding.partial;
  for (const AxisNames& names : sharding.dims) {
    AxisList axes = FindAxes(layout.mesh, names);
    if (axes.ends_with(kMicroAxis)) {
      layout.micro_dim = static_cast<int>(layout.dims.size());
      axes.pop_back();
    }
    Require(axes.find(kMicroAxis) == AxisList::npos, "'", kMicroAxisName, "' must come last on its dimension");
    layout.dims.push_back(std::move(axes));
    used.insert(used.end(), names.begin(), names.end());
  }
  layout.partial = SetOf(FindAxes(layout.mesh, sharding.partial));
  if (!sharding.partial.empty()) layout.reduction = ParseReduction(sharding.reduction);
  for (const std::string& name : used) {
    Require(std::ranges::count(used, name) == 1, "the axis '", name, "' is used twice; an axis may appear only once");
  }
  return layout;
}

const SharedLayout* Topology::LayoutOf(Value value) const {
  const Attr attr = value.attr("shard");
  const int rank = value.rank();
  if (attr.is_none()) {
    if (unplaced_[rank] == nullptr) unplaced_[rank] = Share(Layout::Replicated(kUnplaced, rank));
    return unplaced_[rank];
  }
  try {
    auto found = parsed_.find(attr.c().as.items);
    if (found == parsed_.end()) {
      found = parsed_.try_emplace(attr.c().as.items, attr, Share(Parse(Sharding::FromAttr(attr)))).first;
    }
    const SharedLayout* layout = found->second.second;
    if (std::ssize(layout->dims) != rank) {
      Fail(Code::kInvalidArgument, "it has ", layout->dims.size(), " dimensions, but the type ", value.type(), " has ",
           rank, "; give an axis or _ for each");
    }
    return layout;
  } catch (const Error& error) {
    Fail(error.code(), "the sharding of '", value.name(), "': ", error.what());
  }
}

Sharding Topology::ToSharding(const Layout& layout) const {
  const auto names = [&](const AxisList& axes) {
    AxisNames list;
    for (const Axis axis : axes) list.push_back(axis == kMicroAxis ? kMicroAxisName : axes_[axis].first);
    return list;
  };
  Sharding sharding{mesh(layout.mesh).name, {}, names(ListOf(layout.partial)), ToString(layout.reduction)};
  for (const AxisList& axes : layout.dims) sharding.dims.push_back(names(axes));
  if (layout.micro_dim >= 0) sharding.dims[layout.micro_dim].emplace_back(kMicroAxisName);
  return sharding;
}

const SharedLayout* Topology::Share(const Layout& layout) const {
  const Reduction reduction = layout.partial == 0 ? Reduction::kSum : layout.reduction;
  std::string key;
  AppendBytes(key, layout.mesh, static_cast<int8_t>(layout.micro_dim), reduction);
  for (const AxisList& axes : layout.dims) (key += axes) += kNoAxis;
  key += ListOf(layout.partial);
  const auto [entry, is_new] = shared_.try_emplace(key);
  SharedLayout& shared = entry->second;
  if (!is_new) return &shared;
  shared = {layout};
  shared.reduction = reduction;
  if (layout.mesh == kUnplaced) return &shared;
  const Sharding sharding = ToSharding(shared);
  shared.attr = sharding.ToAttr();
  std::vector<std::string> dims;
  for (const AxisNames& axes : sharding.dims) dims.push_back(axes.empty() ? "_" : absl::StrJoin(axes, "+"));
  shared.text = Str("@", sharding.mesh, "[", absl::StrJoin(dims, ", "), "]");
  if (layout.partial != 0)
    shared.text += Str(" partial ", sharding.reduction, "(", absl::StrJoin(sharding.partial, ", "), ")");
  return &shared;
}

}  // namespace tandem::partitioner
