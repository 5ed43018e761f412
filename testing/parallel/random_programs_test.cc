// Generated training programs, with annotations, meshes and cuts drawn at random, against the same on one rank.
// The fuzzer's generator cannot serve here: these need float64 throughout, partial sums and overlapping meshes.
// cuts.
#include <random>

#include "tandem/ops/elementwise.h"
#include "tandem/ops/matmul.h"
#include "tandem/ops/nn.h"
#include "tandem/ops/reduce.h"
#include "tandem/ops/shape.h"
#include "tandem/variables.h"
#include "testing/conformance/sharding/test_helpers.h"

namespace tandem {
namespace {

class Generator {
 public:
  explicit Generator(int seed) : random_(seed) {
    const int64_t rows = Length();
    for (const char* name : {"a", "b"}) {
      const Value input = main().Input(name, {DType::kF64, {rows, Length()}});
      feeds_.set(name, Counting(input.type(), -7));
      values_.push_back(Sin(input));
    }
    for (int i = 0; i < 12; ++i) values_.push_back(NewValue().Named(Str("v", i)));
    Value loss = Mean(values_.back());
    for (int i = 0; i < 2; ++i) loss = loss + Sum(Sin(Any()));
    main().Output("loss", loss);
    main().Output("any", Any());
    if (weights_.empty()) return;
    const Values gradients = Gradients(loss, weights_);
    for (size_t i = 0; i < weights_.size(); ++i) main().Assign(weights_[i].name(), weights_[i] - gradients[i] * 0.01);
  }

  const Module& module() const { return module_; }
  const Attrs& feeds() const { return feeds_; }

  // Annotates about a quarter of the values and weights. Inputs are fed whole, so they are never partial.
  void Annotate(const std::vector<Mesh>& meshes) {
    for (const Mesh& mesh : meshes) AddMesh(module_, mesh);
    Values all = {main().Find("a"), main().Find("b")};
    for (const Value weight : weights_) all.push_back(module_.FindVariable(weight.name()));
    const size_t never_partial = all.size();
    all.insert(all.end(), values_.begin(), values_.end());
    for (size_t i = 0; i < all.size(); ++i) {
      if (i >= meshes.size() && Draw(4) != 0) continue;
      Mesh mesh = meshes[i % meshes.size()];
      std::erase(mesh.axes, "pp");
      const std::vector<Sharding> shardings = AllShardings(mesh, all[i].rank(), i >= never_partial);
      all[i].set("shard", shardings[Draw(shardings.size())].ToAttr());
    }
  }

  void Cut(int stages) {
    std::vector<std::string> cuts;
    for (int stage = 1; stage < stages; ++stage) cuts.push_back(Str("v", 4 * stage - Draw(4)));
    constexpr const char* kSchedules[] = {"gpipe", "1f1b", "zero_bubble"};
    module_.set("pipeline", Attrs{{"cuts", cuts}, {"micro_batches", 1 + Draw(3)}, {"schedule", kSchedules[Draw(3)]}});
  }

 private:
  Program main() const { return module_.main(); }
  int Draw(size_t count) { return static_cast<int>(random_() % count); }
  int64_t Length() { return Shape{1, 3, 4, 5, 6, 8}[Draw(6)]; }
  Value Any() { return values_[Draw(2) == 0 ? values_.size() - 1 : Draw(values_.size())]; }

  // Sometimes one that is in use already.
  Value Weight(const Shape& shape) {
    for (const Value weight : weights_) {
      if (weight.shape() == shape && Draw(2) == 0) return weight;
    }
    weights_.push_back(Parameter(module_, Str("w", weights_.size()), {DType::kF64, shape}, NormalInit(0.5)));
    return weights_.back();
  }

  Value Like(Value x) {
    for (const Value other : values_) {
      if (other != x && other.shape() == x.shape() && Draw(2) == 0) return other;
    }
    return Weight(Draw(2) == 0 ? x.shape() : Shape{x.dim(1)});
  }

  // A matrix.
  Value NewValue() {
    const Value x = Any();
    const int axis = Draw(2);
    // clang-format off
    switch (Draw(14)) {
      case 0: return Tanh(x);
      case 1: return Scale(x, 0.5, axis);
      case 2: return x + Like(x);
      case 3: return x * Like(x);
      case 4: return MatMul(x, x, {.transpose_a = axis == 0, .transpose_b = axis == 1}) * 0.1;
      case 5: return Transpose(x, {1, 0});
      case 6: return Reshape(x, x.type().elements() % 2 == 0 ? Shape{axis == 0 ? 2 : -1, axis == 0 ? -1 : 2} : Shape{-1, 1});
      case 7: return x - Mean(x, {axis}, true);
      case 8: return Sum(x, {axis}, true);
      case 9: return Softmax(x, axis);
      case 10: return Dropout(x, 0.25);
      case 11: return Slice(Concat({x, Cos(x)}, axis), axis, 1, x.dim(axis) + 1);
      default: return MatMul(x, Weight({x.dim(1), Length()}));
    }
    // clang-format on
  }

  std::mt19937 random_;
  Module module_;
  Values values_;
  Values weights_;
  Attrs feeds_;
};

void ExpectSameAsOneRank(const std::vector<Mesh>& meshes, int count, bool pipeline) {
  ThreadRanks one(1);
  ThreadRanks many(count);
  for (int seed = 0; seed < 60 && !::testing::Test::HasFailure(); ++seed) {
    Generator generator(seed * 10 + count + (pipeline ? 1000 : 0));
    one.Load(generator.module());
    generator.Annotate(meshes);
    if (pipeline) generator.Cut(static_cast<int>(meshes[0].AxisSize("pp")));
    SCOPED_TRACE(generator.module().ToText());
    ASSERT_NO_THROW({
      many.Load(generator.module());
      ExpectClose(many.Step(generator.feeds()), one.Step(generator.feeds()), 1e-9);
      ExpectClose(many.Variables(), one.Variables(), 1e-9);
    });
  }
}

TEST(RandomPrograms, OnOneAxis) { ExpectSameAsOneRank({Mesh::Of("m", {{"x", 3}})}, 3, false); }
TEST(RandomPrograms, OnTwoAxes) { ExpectSameAsOneRank({Mesh::Of("m", {{"x", 2}, {"y", 2}})}, 4, false); }
TEST(RandomPrograms, OnOverlappingMeshes) {
  ExpectSameAsOneRank({Mesh::Of("m", {{"x", 2}, {"y", 2}}), {"n", {"x"}, {2}, {4, 1}}}, 5, false);
}
TEST(RandomPrograms, InMicroBatches) { ExpectSameAsOneRank({Mesh::Of("m", {{"x", 2}, {"y", 2}})}, 4, true); }
TEST(RandomPrograms, InStages) { ExpectSameAsOneRank({Mesh::Of("m", {{"x", 2}, {"pp", 3}})}, 6, true); }

}  // namespace
}  // namespace tandem
