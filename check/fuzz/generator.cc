#include "check/fuzz/generator.h"

#include <algorithm>
#include <limits>

#include "check/fuzz/motifs.h"
#include "check/model/drawn_feeds.h"
#include "check/model/feeds.h"
#include "tandem/compile.h"
#include "tandem/ops/elementwise.h"
#include "tandem/ops/nn.h"
#include "tandem/ops/reduce.h"
#include "tandem/optimizers.h"

namespace tandem::harness::fuzz {
namespace {

class Generator {
 public:
  Generator(Dice& dice, const Mesh& mesh, int64_t steps)
      : dice_(dice), mesh_(mesh), sample_{{}, std::vector<Attrs>(steps)}, motifs_(dice, sample_.module, mesh, true) {
    AddMesh(sample_.module, mesh);
    sample_.module.set("world_size", mesh.ranks.size());
  }

  Sample Build(bool non_finite) {
    const bool trains = !motifs_.OneIn(3);
    const int64_t stages = mesh_.AxisSize("pp");
    const int64_t blocks = stages + motifs_.Draw(3);
    Value x = Start(non_finite && !trains && motifs_.OneIn(3));
    std::vector<std::string> cuts;
    for (int64_t block = 0; block < blocks; ++block) {
      const ScopeGuard scope(main(), Str("block", block));
      for (int count = 1 + motifs_.Draw(2); count > 0; --count) {
        motifs_.Remember(x);
        x = motifs_.Any(x);
        if (motifs_.OneIn(8)) motifs_.Annotate(x);
      }
      if (block + 1 >= stages) continue;
      x = Tanh(x).Named(cuts.emplace_back(Str("block", block)));
    }
    if (stages > 1) {
      const int micro_batches = 1 + motifs_.Draw(3);
      const char* schedule = motifs_.OneIn(2) ? "gpipe" : "1f1b";
      sample_.module.set("pipeline", Attrs{{"cuts", cuts}, {"micro_batches", micro_batches}, {"schedule", schedule}});
    }
    for (int i = motifs_.Draw(4); i > 1; --i) main().Output(Str("fetched", i), motifs_.Pick(motifs_.values()));
    if (trains) {
      Train(x);
    } else {
      main().Output("y", x);
    }
    return sample_;
  }

 private:
  Program main() const { return sample_.module.main(); }

  Value Input(const std::string& name, const Type& type, double low, double high) {
    for (Attrs& feeds : sample_.feeds) feeds.set(name, DrawTensor(dice_.random(), type, low, high));
    const Value input = main().Input(name, type);
    std::vector<std::string> dims(type.rank(), "_");
    if (!dims.empty() && mesh_.AxisIndex("dp") >= 0) dims[0] = "dp";
    return ShardTensor(input, mesh_, dims);
  }

  Value Start(bool non_finite) {
    Shape shape = {motifs_.Length()};
    if (motifs_.OneIn(2)) shape.push_back(motifs_.Length());
    const int64_t width = motifs_.OneIn(3) ? shape.back() : motifs_.Length();
    if (!non_finite && motifs_.OneIn(6)) {
      const int64_t vocabulary = motifs_.Length();
      const Value ids = Input("ids", {DType::kI64, shape}, 0, static_cast<double>(vocabulary));
      return Embedding(motifs_.Weight({vocabulary, width}, DType::kF32, motifs_.Draw(2)), ids);
    }
    shape.push_back(width);
    const Value x = Input("x", {DType::kF32, shape}, -2, 2);
    if (motifs_.OneIn(2)) motifs_.Remember(Input("z", x.type(), -2, 2));
    constexpr float kInfinity = std::numeric_limits<float>::infinity();
    for (size_t step = 0; non_finite && step < sample_.feeds.size(); ++step) {
      const auto fed = sample_.feeds[step].get<Tensor>("x");
      const auto special = motifs_.Pick<float>({kInfinity, -kInfinity, std::numeric_limits<float>::quiet_NaN(), -0.0F});
      fed.data<float>()[motifs_.Draw(fed.elements())] = special;
    }
    return x;
  }

  void Train(Value x) {
    x = motifs_.Linear(x, 1 + motifs_.Length());
    Value losses = x * x;
    if (x.rank() > 1 && motifs_.OneIn(2)) {
      Shape rows = x.shape();
      rows.pop_back();
      losses = CrossEntropy(x, Input("labels", {DType::kI64, rows}, 0, static_cast<double>(x.dim(-1))));
    }
    const Value loss = (motifs_.OneIn(4) ? Sum(losses) : Mean(losses)).Named("loss");
    main().Output("loss", loss);
    Minimize(loss, motifs_.Pick<const char*>({"sgd:lr=0.05", "sgd:lr=0.05,weight_decay=0.1", "momentum:lr=0.02",
                                              "adamw:lr=0.01", "adamw:lr=0.01,max_grad_norm=0.5"}));
  }

  Dice& dice_;
  const Mesh& mesh_;
  Sample sample_;
  Motifs motifs_;
};

// Cuts the feeds of the inputs whose first dimension is open to at most `rows`.
void KeepRows(Sample& sample, int64_t rows) {
  for (const Op input : InputsOf(sample.module.main())) {
    if (input.result().rank() == 0 || input.result().dim(0) != kUnknownDim) continue;
    const auto name = input.get<std::string>("name");
    for (Attrs& feeds : sample.feeds) {
      if (!feeds.has(name.c_str())) continue;
      const auto tensor = feeds.get<Tensor>(name.c_str());
      Shape shape = tensor.shape();
      shape[0] = std::min(shape[0], rows);
      feeds.set(name, tensor.Block(Shape(shape.size(), 0), shape));
    }
  }
}

// The floating-point results of the forward ops.
Values Activations(Program program) {
  Values values;
  for (Op op = program.first(); op && !op.is("gradient"); op = op.next()) {
    if (op.operand_count() == 0 || op.result_count() == 0 || op.has("role")) continue;
    const Value value = op.result();
    if (IsFloat(value.dtype()) && value.type().elements() > 0 && value.use_count() > 0) values.push_back(value);
  }
  return values;
}

}  // namespace

Sample Generate(Dice& dice, const Mesh& mesh, int64_t steps, bool non_finite) {
  return Generator(dice, mesh, steps).Build(non_finite);
}

Sample Mutate(Dice& dice, const Sample& model) {
  constexpr int kMostRows = 9;
  Sample sample = model;
  KeepRows(sample, 1 + dice.Draw(kMostRows));
  sample.module = Compile(model.module, {.feed_shapes = ShapesOf(sample.feeds[0]), .stop_after = "specialise"}).module;
  sample.module.set("stage", model.module.attr("stage"));
  const Program main = sample.module.main();
  const Values activations = Activations(main);
  const std::vector<Mesh> meshes = Meshes(sample.module);
  for (int count = 1 + dice.Draw(4); count > 0 && !activations.empty(); --count) {
    Motifs motifs(dice, sample.module, meshes.empty() ? Mesh() : meshes[0], false);
    const Value x = motifs.Pick(activations);
    const int kind = motifs.Draw(4);
    if (kind == 0) {
      main.Output(Str("fuzz.fetched", count), x);
    } else if (kind == 1) {
      motifs.Annotate(x);
    } else {
      const std::vector<Op> users = x.users();
      const InsertAfter cursor(x.producer());
      const Value changed = motifs.Alike(x);
      for (const Op user : users) {
        for (int i = 0; i < user.operand_count(); ++i) {
          if (user.operand(i) == x) user.set_operand(i, changed);
        }
      }
    }
  }
  return sample;
}

}  // namespace tandem::harness::fuzz
