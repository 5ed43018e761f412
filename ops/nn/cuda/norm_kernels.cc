// Prepares the CUDA kernels of the norms, alone or fused.
#include <algorithm>
#include <string>

#include "ops/common/convert.h"
#include "ops/nn/analysis.h"
#include "ops/nn/cuda/layers.h"
#include "ops/nn/cuda/norm.h"
#include "ops/reduce/cuda/reducer.h"

namespace tandem::cuda {
namespace {

// What a launch needs to know of a norm or of its gradient.
struct Norm {
  explicit Norm(Op op)
      : rows(RowsOfOperand(op)),
        centered(IsCentered(op)),
        epsilon(Epsilon(op)),
        addend(NormAddend(op)),
        copies(ResultDTypes(op)) {
    rows.dtype = op.operand(1).dtype();
    for (const Value operand : op.operands()) operand_dtypes.push_back(operand.dtype());
  }

  // Says why a kernel whose threads hold this many packs cannot run it, or gives "".
  std::string Obstacle(int packs) const {
    const int longest = kMaxRowThreads * packs * NormPack(rows.dtype);
    if (rows.length > longest) return Str("its rows are longer than ", longest);
    const auto is_read_exactly = [&](DType dtype) {
      return dtype == rows.dtype || (rows.dtype == DType::kF32 && ComputeType(dtype) == DType::kF32);
    };
    const auto is_written = [&](DType dtype) { return ComputeType(dtype) == ComputeType(rows.dtype); };
    const bool fits = std::ranges::all_of(operand_dtypes, is_read_exactly) && std::ranges::all_of(copies, is_written);
    return fits && copies.size() <= kMaxNormCopies ? "" : "its kernel does not make these casts";
  }

  // It is absent for the index -1.
  Typed<const void> Operand(const Launch& launch, int index) const {
    return index < 0 ? Typed<const void>() : Typed<const void>{operand_dtypes[index], launch.operand(index)};
  }

  void BindCopies(const Launch& launch, Typed<void>* results) const {
    for (int i = 0; i < copy_count(); ++i) results[i] = {copies[i], launch.result(i)};
  }

  int copy_count() const { return static_cast<int>(copies.size()); }

  RowsOf rows;
  bool centered;
  double epsilon;
  int addend;
  std::vector<DType> copies;
  std::vector<DType> operand_dtypes;
};

Kernel PrepareNorm(const KernelSetup& setup) {
  const Norm norm(setup.op());
  if (const std::string obstacle = norm.Obstacle(NormArgs::kPacks); !obstacle.empty()) return setup.Decline(obstacle);
  if (norm.rows.length == 0) return [](const Launch&) {};
  setup.MayOverwrite(norm.addend < 0 ? 0 : norm.copy_count(), 0);
  return [norm](const Launch& launch) {
    NormArgs args{norm.rows,
                  norm.epsilon,
                  norm.Operand(launch, 0),
                  norm.Operand(launch, norm.addend),
                  launch.operand(1),
                  norm.centered ? launch.operand(2) : nullptr,
                  norm.addend < 0 ? nullptr : launch.result(norm.copy_count())};
    norm.BindCopies(launch, args.y);
    Enqueue(StreamOf(launch), args);
  };
}

// Enough to keep a large GPU busy, but each with a few rows. They follow from the shape alone, as the sums' order does.
int64_t NormGradParts(const RowsOf& rows) {
  constexpr int64_t kThreads = 1 << 16;
  constexpr int64_t kFewestRows = 4;
  const Grid grid = rows.GridWith(NormGradArgs::kPacks * NormPack(rows.dtype));
  return std::min(CeilDiv(rows.count, kFewestRows), kThreads / grid.threads);
}

Kernel PrepareNormGrad(const KernelSetup& setup) {
  const Norm norm(setup.op());
  const RowsOf rows = norm.rows;
  if (rows.count * rows.length == 0) return setup.Decline("it is empty");
  if (const std::string obstacle = norm.Obstacle(NormGradArgs::kPacks); !obstacle.empty())
    return setup.Decline(obstacle);
  const Type parts{ComputeType(rows.dtype), {NormGradParts(rows), rows.length}};
  const Reducer sum(Reduction::kSum, parts, {true, false}, rows.dtype);
  WorkspaceLayout layout;
  const int64_t dgain = layout.Add(parts.bytes());
  const int64_t dbias = layout.Add(norm.centered ? parts.bytes() : 0);
  const int64_t spare = layout.Add(sum.workspace_bytes());
  setup.set_workspace_bytes(layout.bytes());
  setup.MayOverwrite(0, norm.addend < 0 ? 2 : norm.addend);
  return [=](const Launch& launch) {
    char* workspace = launch.workspace<char>();
    NormGradArgs args{rows,
                      norm.epsilon,
                      parts.shape[0],
                      norm.Operand(launch, 0),
                      launch.operand(1),
                      norm.Operand(launch, 2),
                      norm.Operand(launch, norm.addend),
                      workspace + dgain,
                      norm.centered ? workspace + dbias : nullptr};
    norm.BindCopies(launch, args.dx);
    Enqueue(StreamOf(launch), args);
    sum(StreamOf(launch), workspace + dgain, launch.result(norm.copy_count()), workspace + spare);
    if (norm.centered)
      sum(StreamOf(launch), workspace + dbias, launch.result(norm.copy_count() + 1), workspace + spare);
  };
}

}  // namespace

void AddNormKernels(const AddFunction& add) {
  for (const std::string name : {"layer_norm", "rms_norm", "fused_norm"}) {
    add(name, PrepareNorm, 0);
    add(name + "_grad", PrepareNormGrad, 0);
  }
}

}  // namespace tandem::cuda
