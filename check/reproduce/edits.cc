#include "check/reproduce/edits.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "check/model/drawn_feeds.h"
#include "check/model/feeds.h"
#include "tandem/compile.h"
#include "tandem/guards.h"
#include "tandem/sharding.h"

namespace tandem::harness::reproduce {
namespace {

std::string Symbol(Op op) { return op.get<std::string>("name"); }
bool IsRoot(Op op) { return op.is("output") || op.is("assign"); }
std::string RootName(Op op) { return Str(op.name(), " ", Symbol(op)); }

bool IsUnused(Op op) {
  return std::ranges::all_of(op.results(), [](Value result) { return result.use_count() == 0; });
}

std::vector<Op> Backwards(Program program) {
  std::vector<Op> ops = program.ops();
  std::ranges::reverse(ops);
  return ops;
}

// Gives each module feeds of its own.
std::vector<Attrs>& FeedsOf(Case& checked, size_t module) {
  checked.feeds.resize(checked.modules.size(), checked.feeds.front());
  return checked.feeds[module];
}

void ChangeFeeds(Case& checked, const std::function<Tensor(const Tensor&)>& change) {
  for (std::vector<Attrs>& steps : checked.feeds) {
    for (Attrs& feeds : steps) {
      for (const auto& [name, tensor] : Attrs(feeds)) feeds.set(name, change(tensor.AsTensor()));
    }
  }
}

std::mt19937_64 GeneratorFor(const std::string& name, size_t rank) {
  std::vector<int> words(name.begin(), name.end());
  words.push_back(static_cast<int>(rank));
  std::seed_seq seed(words.begin(), words.end());
  return std::mt19937_64(seed);
}

// The sharding that completion gave a value, as an annotation for an input of the module as it is.
Attr AsAnnotation(const Module& module, Value completed) {
  const std::vector<Mesh> meshes = Meshes(module);
  if (!completed || !completed.has("shard") || meshes.empty()) return {};
  auto sharding = completed.get<Sharding>("shard");
  // A pipeline's stages and micro-batches are not there yet.
  const auto mesh = std::ranges::find(meshes, sharding.mesh, &Mesh::name);
  const Mesh& known = mesh == meshes.end() ? meshes.front() : *mesh;
  for (AxisNames& axes : sharding.dims) std::erase_if(axes, [&](auto& axis) { return known.AxisIndex(axis) < 0; });
  return Sharding{known.name, sharding.dims}.ToAttr();
}

void SweepProgram(Program program) {
  for (const Op op : Backwards(program)) {
    if (!op.has_effect() && IsUnused(op)) op.Erase();
  }
}

}  // namespace

Case Copy(const Case& original) {
  Case copy = original;
  for (Module& module : copy.modules) module = module.Clone();
  return copy;
}

bool Computes(Op op) { return !IsRoot(op) && !op.is("input") && !op.is("read") && !op.is("constant"); }

int64_t CountOps(const Case& checked) {
  int64_t most = 0;
  for (const Module& module : checked.modules) {
    const auto count = [](Program program) { return std::ranges::count_if(program.ops(), Computes); };
    most = std::max<int64_t>(most, count(module.startup()) + count(module.main()));
  }
  return most;
}

void Lower(Case& checked, const std::string& stage) {
  for (size_t i = 0; i < checked.modules.size(); ++i) {
    Module& module = checked.modules[i];
    CompileOptions options{.rank = static_cast<int>(i),
                           .world_size = checked.options.ranks,
                           .feed_shapes = ShapesOf(FeedsOf(checked, i).front()),
                           .stop_after = stage};
    if (!checked.options.fetches.empty()) options.fetches = checked.options.fetches;
    const Attr reached = module.attr("stage");
    module = Compile(module, options).module;
    module.set("stage", reached);
  }
  checked.options.fetches.clear();
}

std::vector<std::string> Roots(const Case& checked) {
  std::vector<std::string> roots;
  std::set<std::string> seen;
  for (const Module& module : checked.modules) {
    for (const Op op : module.main().ops()) {
      if (IsRoot(op) && seen.insert(RootName(op)).second) roots.push_back(RootName(op));
    }
  }
  return roots;
}

void DropRoots(Case& checked, const std::set<std::string>& roots) {
  for (const Module& module : checked.modules) {
    for (const Op op : module.main().ops()) {
      if (IsRoot(op) && roots.contains(RootName(op))) op.Erase();
    }
  }
}

void KeepPrefix(Case& checked, int64_t count) {
  for (const Module& module : checked.modules) {
    const std::vector<Op> ops = module.main().ops();
    auto end = ops.begin();
    for (int64_t kept = 0; end != ops.end() && kept < count; ++end) kept += Computes(*end) ? 1 : 0;
    Values used;
    for (auto op = ops.begin(); op != end; ++op) {
      if (!Computes(*op)) continue;
      std::ranges::copy_if(op->results(), std::back_inserter(used), [](Value x) { return x.use_count() > 0; });
    }
    for (auto op = ops.end(); op != end;) (--op)->Erase();
    for (const Value value : used) {
      if (value.use_count() == 0) module.main().Output(value.name(), value);
    }
  }
}

std::vector<std::string> InnerValues(const Case& checked) {
  std::vector<std::string> names;
  std::set<std::string> seen;
  for (const Module& module : checked.modules) {
    for (const Op op : Backwards(module.main())) {
      if (!Computes(op) && !op.is("read")) continue;
      for (const Value value : op.results()) {
        const bool suits = value.use_count() > 0 && IsFloat(value.dtype());
        if (suits && seen.insert(value.name()).second) names.push_back(value.name());
      }
    }
  }
  return names;
}

void FeedInstead(Case& checked, const std::vector<std::string>& names, bool positive) {
  for (size_t rank = 0; rank < checked.modules.size(); ++rank) {
    const Module& module = checked.modules[rank];
    const Program main = module.main();
    const Module completed = module.has("stage") ? module : Compile(module, {.stop_after = "complete"}).module;
    for (const std::string& name : names) {
      const Value value = main.Find(name);
      if (!value) continue;
      const Op producer = value.producer();
      const CursorGuard cursor(main, producer, Op());
      const Value input = main.CreateTyped("input", {}, {{"name", name}}, {value.type()}, {}).result();
      value.ReplaceWith(input);
      if (!module.has("stage")) input.set("shard", AsAnnotation(module, completed.main().Find(name)));
      if (IsUnused(producer)) producer.Erase();
      std::mt19937_64 random = GeneratorFor(name, rank);
      for (Attrs& feeds : FeedsOf(checked, rank))
        feeds.set(name, DrawTensor(random, input.type(), positive ? 0.25 : -1, 1));
    }
  }
}

void Bypass(Case& checked, const std::string& name) {
  for (const Module& module : checked.modules) {
    const Value value = module.main().Find(name);
    if (!value) continue;
    const Op producer = value.producer();
    const Values operands = producer.operands();
    const auto same = std::ranges::find(operands, value.type(), &Value::type);
    if (same == operands.end()) continue;
    value.ReplaceWith(*same);
    if (IsUnused(producer)) producer.Erase();
  }
}

void StartFromConstants(Case& checked) {
  for (const Module& module : checked.modules) {
    for (const Op op : module.startup().ops()) {
      if (!op.is("assign") || !IsFloat(op.operand(0).dtype()) || !Computes(op.operand(0).producer())) continue;
      const InsertBefore cursor(op);
      const Op start = op.operand(0).producer();
      const bool is_fill = start.is("fill_constant");
      std::mt19937_64 random = GeneratorFor(Symbol(op), 0);
      const Tensor tensor = DrawTensor(random, op.operand(0).type(), is_fill ? start.get<double>("value") : -1,
                                       is_fill ? start.get<double>("value") : 1);
      op.set_operand(0, module.startup().Constant(tensor));
    }
  }
}

std::vector<int64_t> Lengths(const Case& checked) {
  std::set<int64_t> lengths;
  for (const Module& module : checked.modules) {
    for (const Op op : module.main().ops()) {
      for (const Value value : op.results()) {
        for (const int64_t length : value.shape()) lengths.insert(length);
      }
    }
  }
  return {lengths.rbegin(), lengths.rend()};
}

void ShortenDimensions(Case& checked, int64_t from, int64_t to) {
  const auto shortened = [&](Shape shape) {
    std::ranges::replace(shape, from, to);
    return shape;
  };
  const auto cut = [&](const Tensor& tensor) {
    const Shape shape = shortened(tensor.shape());
    return shape == tensor.shape() ? tensor : tensor.Block(Shape(shape.size(), 0), shape);
  };
  const auto retype = [&](const Values& values) {
    for (const Value value : values) {
      value.set_type({value.dtype(), shortened(value.shape())});
      value.set("stored_shape", {});
    }
  };
  ChangeFeeds(checked, cut);
  for (const Module& module : checked.modules) {
    retype(module.variables());
    for (const Program program : module.programs()) {
      for (const Op op : program.ops()) {
        retype(op.results());
        for (const auto& [name, attr] : op.attrs()) {
          if (attr.kind() == Attr::Kind::kTensor) op.set(name.c_str(), cut(attr.AsTensor()));
          if (name == "shape" || name == "sizes" || name == "out_shape")
            op.set(name.c_str(), shortened(attr.As<Shape>()));
          if (name == "stop" && attr == Attr(from)) op.set("stop", to);
        }
      }
    }
  }
}

void LowerIds(Case& checked) {
  ChangeFeeds(checked, [](const Tensor& tensor) {
    if (!IsInteger(tensor.dtype())) return tensor;
    std::vector<double> values = tensor.values();
    for (double& value : values) value = std::fmod(std::abs(value), 2);
    return Tensor::FromValues(tensor.type(), values);
  });
}

void ResizeAxis(Case& checked, int axis, int64_t size) {
  const Module& module = checked.modules.front();
  const Mesh old = Meshes(module).front();
  std::vector<std::pair<std::string, int64_t>> axes;
  for (int i = 0; i < std::ssize(old.axes); ++i) axes.emplace_back(old.axes[i], i == axis ? size : old.sizes[i]);
  const Mesh mesh = Mesh::Of(old.name, axes);
  AddMesh(module, mesh);
  checked.options.ranks = static_cast<int>(mesh.ranks.size());
  module.set("world_size", checked.options.ranks);
  auto pipeline = module.get<Attrs>("pipeline", {});
  if (!pipeline.has("cuts") || pipeline.get<std::string>("axis", "pp") != old.axes[axis]) return;
  auto cuts = pipeline.get<std::vector<std::string>>("cuts");
  const int64_t stages_per_rank = std::max<int64_t>(1, (std::ssize(cuts) + 1) / old.sizes[axis]);
  cuts.resize(size * stages_per_rank - 1);
  pipeline.set("cuts", cuts);
  module.set("pipeline", pipeline);
}

void Sweep(Case& checked) {
  for (size_t rank = 0; rank < checked.modules.size(); ++rank) {
    const Module& module = checked.modules[rank];
    SweepProgram(module.main());
    std::set<std::string> inputs;
    std::set<std::string> variables;
    for (const Op op : module.main().ops()) {
      if (op.is("input")) inputs.insert(Symbol(op));
      if (op.is("read") || op.is("assign")) variables.insert(Symbol(op));
    }
    for (const Op op : module.startup().ops()) {
      if (op.is("assign") && !variables.contains(Symbol(op))) op.Erase();
    }
    SweepProgram(module.startup());
    for (const Value variable : module.variables()) {
      if (!variables.contains(variable.name())) module.EraseVariable(variable.name());
    }
    for (Attrs& feeds : FeedsOf(checked, rank)) {
      for (const auto& [name, tensor] : Attrs(feeds)) {
        if (!inputs.contains(name)) feeds.set(name, {});
      }
    }
  }
}

}  // namespace tandem::harness::reproduce
