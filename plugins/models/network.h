// What every model of the zoo is built with: weights, their layout on the run's mesh, and training.
#ifndef PLUGINS_MODELS_NETWORK_H_
#define PLUGINS_MODELS_NETWORK_H_

#include <random>
#include <string>
#include <vector>

#include "tandem/model.h"
#include "tandem/ops/elementwise.h"
#include "tandem/ops/matmul.h"
#include "tandem/ops/nn.h"
#include "tandem/sharding.h"
#include "tandem/variables.h"

namespace tandem::zoo {

void AddGpt(Registrar& registrar);
void AddLlama(Registrar& registrar);
void AddMlp(Registrar& registrar);
void AddResNet(Registrar& registrar);

// `own`, followed by the options that Network reads.
std::vector<Option> WithNetworkOptions(std::vector<Option> own);

DType FloatOption(const Attrs& options);
// An option that counts something. If there is a `fallback`, 0 stands for it.
int64_t CountOption(const Attrs& options, const char* name, int64_t fallback = 0);
// The same, for a real number above 0.
double PositiveOption(const Attrs& options, const char* name, double fallback);
// The same, for the length of a dimension. With the option `odd_sizes`, it is odd, and up to twice as long.
int64_t SizeOption(const Attrs& options, const char* name, int64_t fallback = 0);

// A step's source of made-up data.
std::mt19937_64 BatchGenerator(int64_t seed, int64_t step);
// In [0, 1). Unlike the standard distributions, the same with every library.
double DrawUnit(std::mt19937_64& generator);
// Throws if a feed would be unreasonably large.
Tensor NewFeed(const Type& type);

// A dimension, and the mesh axis that splits it if the mesh has that axis.
struct Dim {
  Dim(int64_t dim_size, const char* mesh_axis = "_") : size(dim_size), axis(mesh_axis) {}
  int64_t size;
  const char* axis;
};
inline Dim Tp(int64_t size) { return {size, "tp"}; }

class Network {
 public:
  Network(Attrs options, Module module);

  Program main() const { return module_.main(); }
  DType dtype() const { return dtype_; }
  int64_t axis_size(const std::string& axis) const { return mesh_.AxisSize(axis); }
  bool has_axis(const std::string& axis) const { return mesh_.AxisIndex(axis) >= 0; }

  // Its first dimension is the batch, which the feed settles and `dp` splits. In a model with experts, `ep` does too.
  Value Input(const std::string& name, DType dtype, Shape row_shape, Location at = Location::Here()) const;
  // `stored_shape` is its shape in checkpoints, if that differs.
  Value Weight(const std::string& name, const std::vector<Dim>& dims, const Initializer& initializer,
               const Shape& stored_shape = {}, Location at = Location::Here()) const;
  // Annotates `x` with those of `axes` that the mesh has. The axis "batch" stands for all that split the batch.
  Value Shard(Value x, std::vector<std::string> axes) const;
  // If the mesh has the axis `cp`, it becomes the major one on the sequence of `x` [batch, sequence, ...].
  Value SplitContext(Value x) const;
  Value Drop(Operand x) const;

  // Names `x` "block0", "block1" and so on. A pipeline stage may end there.
  Value EndBlock(Value x);
  // Adds the outputs, the optimizer and the pipeline. A `penalty` is added to the loss in training.
  void Finish(Operand logits, Value labels, Value penalty = {}) const;

 private:
  // As ShardTensor spells them, such as "dp+ep", or "_" if the mesh has none.
  std::string BatchAxes() const;
  void AddPipeline() const;

  Attrs options_;
  Module module_;
  DType dtype_;
  Mesh mesh_;
  std::vector<std::string> blocks_;
};

}  // namespace tandem::zoo

#endif  // PLUGINS_MODELS_NETWORK_H_
