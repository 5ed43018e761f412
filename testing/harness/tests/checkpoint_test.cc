#include <sys/resource.h>

#include <csignal>
#include <filesystem>

#include "io/file.h"
#include "io/tensor_file.h"
#include "testing/harness/fixture.h"
#include "testing/support/matchers.h"

namespace tandem::harness {
namespace {

class Checkpoints : public PassTest {
 protected:
  static std::string Path(const char* name) { return ::testing::TempDir() + name + ".safetensors"; }

  RunResult Train(const std::string& mesh, int64_t steps, const std::string& load = "", const std::string& save = "") {
    RunOptions options;
    options.model = "gpt:size=tiny,dtype=f64,dropout=0.1,width=16,sequence=8,batch=4";
    options.mesh = mesh;
    options.steps = steps;
    options.load = load;
    options.save = save;
    // A resumed run takes its seed from the checkpoint.
    if (load.empty()) options.seed = 7;
    const RunResult result = RunModel(options);
    EXPECT_TRUE(result.ok) << result.message;
    return result;
  }
};

TEST_F(Checkpoints, AResumedRunContinuesBitForBit) {
  const RunResult whole = Train("dp=2,tp=2", 4);
  Train("dp=2,tp=2", 2, "", Path("half"));
  const RunResult resumed = Train("dp=2,tp=2", 2, Path("half"));
  EXPECT_TRUE(resumed.outputs.at(1) == whole.outputs.at(3));
  EXPECT_TRUE(resumed.variables == whole.variables);
  EXPECT_EQ(resumed.variables.get<Tensor>("optimizer.step").at(0), 4);
}

TEST_F(Checkpoints, AnyMeshLoadsWhatAnotherSaved) {
  const RunResult whole = Train("", 3);
  Train("tp=2", 1, "", Path("moving"));
  Train("pp=2", 1, Path("moving"), Path("moving"));
  const RunResult moved = Train("dp=3", 1, Path("moving"));
  ASSERT_EQ(moved.variables.size(), whole.variables.size());
  for (const auto& [name, expected] : whole.variables) {
    EXPECT_THAT(moved.variables.attr(name).AsTensor().values(),
                ::testing::Pointwise(::testing::DoubleNear(1e-9), expected.AsTensor().values()))
        << name;
  }
}

TEST_F(Checkpoints, AMissingOrMisshapenParameterIsBadInput) {
  const Attrs saved = Train("", 1).variables;
  const std::string name = "transformer.wpe.weight";
  for (const Attr& replacement : {Attr(), Attr(Tensor())}) {
    Attrs damaged = saved;
    damaged.set(name, replacement);
    if (!InWorker()) io::WriteTensorFile(Path("damaged"), damaged);
    RunOptions options;
    options.model = "gpt:size=tiny,dtype=f64,width=16,sequence=8";
    options.load = Path("damaged");
    const RunResult result = RunModel(options);
    EXPECT_TRUE(result.bad_input);
    EXPECT_THAT(result.message, ::testing::HasSubstr(name));
  }
}

TEST_F(Checkpoints, ASaveThatIsKilledLeavesTheOldFileWhole) {
  const Attrs old{{"w", Tensor::Of<float>({1}, {5})}};
  io::WriteTensorFile(Path("old"), old);
  const auto die_half_way = [] {
    const rlimit limit{100000, 100000};
    setrlimit(RLIMIT_FSIZE, &limit);
    signal(SIGXFSZ, [](int) { raise(SIGKILL); });
    io::WriteTensorFile(Path("old"), {{"w", Tensor::Zeros({DType::kF32, {50000}})}});
  };
  EXPECT_EXIT(die_half_way(), ::testing::KilledBySignal(SIGKILL), "");
  EXPECT_EQ(io::ReadTensorFile(Path("old")).tensors.at("w").tensor, old.get<Tensor>("w"));
}

}  // namespace
}  // namespace tandem::harness
