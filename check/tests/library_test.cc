// The public library, as a program that links libtandem_check.so uses it.
#include <gmock/gmock.h>
#include <signal.h>
#include <sys/wait.h>

#include <filesystem>
#include <future>

#include "tandem/check.h"
#include "tandem/ops/elementwise.h"
#include "testing/support/matchers.h"

namespace tandem::harness {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::StartsWith;

class Library : public ::testing::Test {
 protected:
  Library() {
    request.model = "mlp";
    request.ranks = 2;
    request.seed = 1;
    request.plugins = {"testing/harness/tests/planted.so"};
    request.temporary_folder = ::testing::TempDir() + ::testing::UnitTest::GetInstance()->current_test_info()->name();
    std::filesystem::create_directory(request.temporary_folder);
  }

  Request With(const std::string& pass) const {
    Request copy = request;
    copy.passes = {pass};
    return copy;
  }

  static bool HasChildren() { return waitpid(-1, nullptr, WNOHANG) >= 0; }

  Request request;
};

TEST_F(Library, BlamesAFaultAndReplaysIt) {
  const CheckResult result = Check(With("planted.average"));
  ASSERT_EQ(result.verdict, Verdict::kDifferent) << result.text;
  EXPECT_EQ(result.blame.value().pass, "planted.average");
  EXPECT_EQ(result.blame.value().op, "all_reduce");
  EXPECT_THAT(result.text, StartsWith("different: "));
  ReplayOptions options;
  options.temporary_folder = request.temporary_folder;
  EXPECT_EQ(Replay(result.reproduction.value().smallest, options).verdict, Verdict::kDifferent);
}

TEST_F(Library, ReplaysOnTheFoldersDevice) {
  request.device = "sim";
  request.shrink_seconds = 0;
  const std::string folder = Check(With("planted.average")).reproduction.value().folder;
  ReplayOptions options;
  options.temporary_folder = request.temporary_folder;
  // The host has no GPUs to choose from, so only `sim` gets as far as finding that there are too few.
  options.gpus = "0";
  EXPECT_THAT(Replay(folder, options).message, HasSubstr("2 ranks need as many GPUs"));
}

TEST_F(Library, RefusesFieldsThatItWouldNotHeed) {
  Request fuzz = With("planted.average");
  fuzz.static_only = true;
  EXPECT_THAT([&] { Fuzz(fuzz); }, FailsWith(Code::kInvalidArgument, "static_only"));
  Request check = request;
  check.on_arguments = {{"a", 1}};
  EXPECT_THAT([&] { Check(check); }, FailsWith(Code::kInvalidArgument, "on_arguments"));
  request.modules = {Module().ToBinary()};
  EXPECT_THAT([&] { harness::Run(request); }, FailsWith(Code::kInvalidArgument, "`model` or `modules`"));
}

TEST_F(Library, WorksInAProcessWithNoStandardInput) {
  const int input = dup(STDIN_FILENO);
  close(STDIN_FILENO);
  EXPECT_EQ(harness::Run(request).message, "");
  dup2(input, STDIN_FILENO);
  close(input);
}

TEST_F(Library, TwoThreadsCheckAtOnce) {
  // Neither goes on before both have workers.
  std::atomic<int> started = 0;
  const auto check = [&](const std::string& pass) {
    bool is_first_event = true;
    return Check(With(pass), {[&](const Event&) {
                   if (std::exchange(is_first_event, false)) ++started;
                   while (started < 2) std::this_thread::yield();
                 }});
  };
  auto sound = std::async(std::launch::async, check, "fuse_all_reduce");
  auto wrong = std::async(std::launch::async, check, "planted.average");
  EXPECT_EQ(sound.get().verdict, Verdict::kSame);
  EXPECT_EQ(wrong.get().blame.value().pass, "planted.average");
}

TEST_F(Library, TakesAModuleAndItsFeedsFromMemory) {
  const Module module;
  module.main().Output("y", module.main().Input("x", {DType::kF32, {4}}) * 2);
  request.model = "";
  request.modules = {module.ToBinary()};
  // With no feeds a check draws its own, as it does for a file.
  EXPECT_EQ(Check(With("planted.scale:by=2")).blame.value().tensor, "y");
  request.batches = {{{{"x", Tensor::Of<float>({4}, {1, 2, 3, 4})}}, {{"x", Tensor::Of<float>({4}, {0, 0, 0, 1})}}}};
  request.steps = 3;
  const RunResult result = harness::Run(request);
  ASSERT_TRUE(result.ok) << result.message;
  EXPECT_EQ(result.outputs.at(1).get<Tensor>("y"), Tensor::Of<float>({4}, {0, 0, 0, 2}));
  EXPECT_EQ(result.rank_outputs.at(1).at(2).get<Tensor>("y"), Tensor::Of<float>({2}, {6, 8}));
}

TEST_F(Library, GivesBytesToTheImporterThatIsNamed) {
  const auto field = [](int number, const std::string& content) {
    return Str(static_cast<char>(number << 3 | 2), static_cast<char>(content.size()), content);
  };
  // An ONNX model of opset 18, with y = Neg(x) on two floats.
  const std::string type = field(2, field(1, "\x08\x01" + field(2, field(1, "\x08\x02"))));
  const std::string graph = field(1, field(1, "x") + field(2, "y") + field(4, "Neg")) + field(2, "g") +
                            field(11, field(1, "x") + type) + field(12, field(1, "y") + type);
  request.modules = {"\x08\x08" + field(7, graph) + field(8, "\x10\x12")};
  request.model.clear();
  request.importer = "onnx";
  request.batches = {{{{"x", Tensor::Of<float>({2}, {1, -2})}}}};
  const RunResult result = harness::Run(request);
  ASSERT_TRUE(result.ok) << result.message;
  EXPECT_EQ(result.outputs.at(0).get<Tensor>("y"), Tensor::Of<float>({2}, {-1, 2}));
  request.importer = "onxx";
  EXPECT_THAT(harness::Run(request).message, HasSubstr("no importer is called 'onxx'"));
}

TEST_F(Library, Fuzzes) {
  request.model = "";
  request.fuzz_cases = 5;
  EXPECT_EQ(Fuzz(With("planted.reroute")).fuzz.value().fired.get<int>("planted.reroute"), 5);
  EXPECT_TRUE(Fuzz(With("planted.reshape")).reproduction.has_value());
}

TEST_F(Library, CancellingLeavesNoWorkerAndNoFile) {
  bool hangs = false;
  const Callbacks callbacks{
      [&](const Event& event) { hangs |= event.text.find("planted.misbehave") != std::string::npos; },
      [&] { return hangs; }};
  EXPECT_THAT([&] { Check(With("planted.misbehave:how=hang,rank=0"), callbacks); },
              FailsWith(Code::kCancelled, "cancelled"));
  EXPECT_THROW(Check(With("fuse_all_reduce"), {[](const Event&) { throw std::domain_error("stop"); }}),
               std::domain_error);
  EXPECT_FALSE(HasChildren());
  EXPECT_TRUE(std::filesystem::is_empty(request.temporary_folder));
}

TEST_F(Library, LeavesTheEnvironmentTheSignalsAndTheTerminalAlone) {
  setenv("SEED", "7", 1);
  setenv("TMPDIR", "/absent", 1);
  request.model = "";
  request.modules = {"tandem 1 main { %x = input \"x\" : f32[2]\n%y = softmax(%x) {axsi = 0}\noutput \"y\" %y }"};
  request.print.diff = true;
  std::vector<std::string> events[3];
  bool has_handler = false;
  const auto on_event = [&](const Event& event) {
    events[static_cast<int>(event.kind)].push_back(event.text);
    struct sigaction action{};
    has_handler |= sigaction(SIGTERM, nullptr, &action) != 0 || action.sa_handler != SIG_DFL;
  };
  ::testing::internal::CaptureStdout();
  ::testing::internal::CaptureStderr();
  const CheckResult result = Check(With("planted.scale:by=2"), {on_event});
  EXPECT_EQ(::testing::internal::GetCapturedStderr() + ::testing::internal::GetCapturedStdout(), "");
  unsetenv("SEED");
  unsetenv("TMPDIR");
  EXPECT_EQ(result.seed, 1);
  EXPECT_FALSE(has_handler);
  EXPECT_THAT(events[static_cast<int>(EventKind::kProgress)], Contains(StartsWith("rank 0 is ")));
  EXPECT_THAT(events[static_cast<int>(EventKind::kWarning)], Contains(HasSubstr("random inputs are drawn")));
  EXPECT_THAT(events[static_cast<int>(EventKind::kLog)], Contains(HasSubstr("# The pass planted.scale changed this")));
}

TEST_F(Library, TheCInterfaceTakesADictionaryAndRefusesAMisspeltField) {
  const auto run = [](const Attrs& fields) {
    TdmAttr result{};
    ThrowIfError(TandemGetCheckApi(TDM_ABI_VERSION)->run(Attr(fields).c(), nullptr, &result));
    return Attr::Adopt(result).AsDict();
  };
  EXPECT_EQ(run({{"model", "mlp"}, {"seed", 3}, {"temporary_folder", request.temporary_folder}}).get<int>("seed"), 3);
  EXPECT_THAT([&] { run({{"modle", "mlp"}}); }, FailsWith(Code::kInvalidArgument, "no field called 'modle'"));
  EXPECT_THAT([&] { run({{"ranks", "two"}}); }, FailsWith(Code::kInvalidArgument, "'ranks'", "expected an integer"));
  EXPECT_EQ(TandemGetCheckApi(TDM_ABI_VERSION + 1), nullptr);
}

}  // namespace
}  // namespace tandem::harness
