// The command line at its limits, on a full disk, and with names that look like markup or paths.
#include "io/tensor_file.h"
#include "io/utf8.h"
#include "testing/cli/shell.h"

namespace tandem::cli {
namespace {

using namespace std::string_literals;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

std::string Repeated(const std::string& text, int count) {
  std::string all;
  for (int i = 0; i < count; ++i) all += text;
  return all;
}

// A protobuf field that holds bytes or a message. `number` is below 16.
std::string Field(int number, const std::string& content) {
  std::string head(1, static_cast<char>(number * 8 + 2));
  size_t size = content.size();
  for (; size >= 128; size /= 128) head += static_cast<char>(128 + size % 128);
  return head + static_cast<char>(size) + content;
}

class Limits : public ShellTest {
 protected:
  // With so little memory and CPU time, a refusal that came after the work would be another error, or a signal.
  Outcome Capped(const std::string& command) const { return Shell("ulimit -v 600000 -t 30\n" + command); }

  Outcome Opt(const std::string& text, const std::string& flags = "") const {
    Write("m.tdm", "tandem 1\n" + text);
    return Capped("tandem opt m.tdm -o m.tdmb " + flags + " && tandem opt m.tdmb -o again.tdm");
  }
};

TEST_F(Limits, Dimensions) {
  const auto input = [](int rank) { return Str("main { %x = input \"x\" : f32", Shape(rank, 1)); };
  EXPECT_THAT(Opt(input(16) + " }"), Exits(0));
  EXPECT_THAT(Opt(input(17) + " }"), Exits(2, "m.tdm:2:", "at most 16 dimensions"));
  EXPECT_THAT(Opt(input(16) + " %y = unsqueeze(%x) {axis = 0} }"), Exits(2, "unsqueeze", "16 dimensions"));
}

TEST_F(Limits, Nesting) {
  const auto lists = [](int depth) { return "attributes {a = " + Repeated("[", depth) + Repeated("]", depth) + "}"; };
  const auto programs = [](int depth) {
    return Repeated("main { %x = constant {value = dense<i8[]>[1], body = program { ", depth) + Repeated("}}}", depth);
  };
  for (const auto nested : {+lists, +programs}) {
    EXPECT_THAT(Opt(nested(64)), Exits(0));
    EXPECT_THAT(Opt(nested(65)), Exits(2, "m.tdm:2:", "64 levels"));
    EXPECT_THAT(Opt(nested(100'000)), Exits(2, "64 levels"));
  }
}

TEST_F(Limits, Ops) {
  // Ops are counted before any is built, so at the limit the reader gets as far as finding that there is no op 'a'.
  const std::string others = "%c = constant {a = nan(1)} %x = input \"constant\" : f32[constant] \"output\" \"y\" %x }";
  const std::string ops = Repeated("a()", 10'000'000 - 3) + others;
  EXPECT_THAT(Opt("main { " + ops), Exits(2, "m.tdm:2:8", "'a'"));
  EXPECT_THAT(Opt("main { a()" + ops), Exits(2, "m.tdm:2:", "at most 10000000 ops"));
  const std::string module = Repeated(Field(4, ""), 10'000'001);
  const std::string holder = Field(1, Field(1, "body") + Field(2, Field(9, module)));
  const std::string half = Field(3, module.substr(0, 12'000'000));
  for (const std::string& stored : {Field(3, module), Field(3, holder), half + half}) {
    Write("m.tdmb", Field(1, "tandem") + "\x10\x01" + stored);
    EXPECT_THAT(Capped("tandem opt m.tdmb"), Exits(2, "at most 10000000 ops"));
  }
}

TEST_F(Limits, OnnxNodes) {
  const std::string graph = Repeated(Field(1, ""), 10'000'001);
  const std::string with_branch = Field(1, Field(5, Field(6, graph)));
  for (const std::string& stored : {graph, with_branch}) {
    Write("m.onnx", Field(7, stored));
    EXPECT_THAT(Capped("tandem opt m.onnx"), Exits(2, "over 10000000 nodes"));
  }
}

// The files are sparse, and there is room to map one but not to copy it.
TEST_F(Limits, ProtobufFiles) {
  for (const char* file : {"m.tdmb", "m.onnx"}) {
    Write(file, Field(1, "tandem"));
    std::filesystem::resize_file(Path(file), int64_t{1} << 31);
    EXPECT_THAT(Shell(Str("ulimit -v 2700000 -t 30; tandem opt ", file)), Exits(2, file, "2 GiB"));
  }
}

TEST_F(Limits, TensorFileHeaders) {
  Write("m.tdm", R"(tandem 1 main { %x = input "x" : i8[] output "y" %x })");
  const auto feed = [&](const std::string& start, size_t length_bytes, std::string header, uint64_t length,
                        const std::string& name) {
    header.resize(length, ' ');
    Write("feed", start + std::string(reinterpret_cast<const char*>(&length), length_bytes) + header + "\7");
    return Capped("tandem run m.tdm --threads 1 --feed " + name + "feed");
  };
  const auto npy = [&](uint64_t length) {
    return feed("\x93NUMPY\2\0"s, 4, "{'descr': '|i1', 'fortran_order': False, 'shape': ()}", length, "x=");
  };
  EXPECT_THAT(npy(1 << 20), Exits(0, "y = 7,"));
  EXPECT_THAT(npy((1 << 20) + 1), Exits(2, "header is too long"));
  const auto safetensors = [&](uint64_t length) {
    return feed("", 8, R"({"x": {"dtype": "I8", "shape": [], "data_offsets": [0, 1]}})", length, "");
  };
  EXPECT_THAT(safetensors(100'000'000), Exits(0, "y = 7,"));
  EXPECT_THAT(safetensors(100'000'001), Exits(2, "too long"));
}

TEST_F(Limits, Passes) {
  const auto opt = [&](int count) { return Opt("main {}", "$PLANTED" + Repeated(" --pass planted.startup", count)); };
  EXPECT_THAT(opt(1000), Exits(0));
  EXPECT_THAT(opt(1001), Exits(2, "a list may have 1000 passes"));
}

TEST_F(Limits, ALongChainNeedsNeitherStackNorMuchMemory) {
  constexpr int kOps = 50'000;
  std::string text = "tandem 1 main { %0 = constant {value = dense<i32[]>[7]}\n";
  for (int i = 0; i < kOps; ++i) text += Str("%", i + 1, " = neg(%", i, ")\n");
  Write("m.tdm", Str(text, "output \"y\" %", kOps, " }"));
  EXPECT_THAT(Capped("ulimit -s 512; tandem run m.tdm --threads 1"), Exits(0, "y = 7,"));
}

TEST_F(Limits, AttributesAndMeshes) {
  const auto attributes = [](int count) {
    std::string text = "attributes {";
    for (int i = 0; i < count; ++i) text += Str("a", i, " = 1, ");
    return text + "}";
  };
  EXPECT_THAT(Opt(attributes(1024)), Exits(0));
  EXPECT_THAT(Opt(attributes(1025)), Exits(2, "at most 1024 attributes"));
  EXPECT_THAT(Opt(attributes(300'000)), Exits(2, "at most 1024 attributes"));
  std::string meshes;
  for (int i = 0; i < 100'000; ++i) meshes += Str("mesh @", i, " = [0]\n");
  EXPECT_THAT(Opt(meshes), Exits(2, "m.tdm:1026:", "at most 1024 meshes"));
  const auto axes = [](int count) {
    std::string text = "mesh @m = [0] as a=1";
    for (int i = 1; i < count; ++i) text += Str(", a", i, "=1");
    return text;
  };
  EXPECT_THAT(Opt(axes(1024)), Exits(0));
  EXPECT_THAT(Opt(axes(1025)), Exits(2, "at most 1024 axes"));
  EXPECT_THAT(Opt(axes(300'000)), Exits(2, "at most 1024 axes"));
}

TEST_F(Limits, Ranks) {
  Write("m.tdm", "tandem 1 main { barrier() }");
  EXPECT_THAT(Capped("tandem run m.tdm --ranks 257"), Exits(2, "at most 256 ranks"));
  EXPECT_THAT(Capped("tandem check m.tdm --ranks 257 $PLANTED --pass planted.startup"), Exits(2, "at most 256 ranks"));
  EXPECT_THAT(Capped("tandem check m.tdm --ranks 257 --static"), Exits(0));
  EXPECT_THAT(Capped("tandem check m.tdm --ranks 65537 --static"), Exits(2, "at most 65536 ranks"));
  EXPECT_THAT(Capped("tandem check m.tdm --mesh a=40000,b=40000 --static"), Exits(2, "at most 65536 ranks"));
  EXPECT_THAT(Opt("attributes {world_size = 65536} group 1 = [65535]"), Exits(0));
  EXPECT_THAT(Opt("attributes {world_size = 65537}"), Exits(2, "65536"));
  EXPECT_THAT(Opt("group 1 = [65536]"), Exits(2, "65535"));
}

TEST_F(Limits, TheMostRanksRun) {
  Write("m.tdm", R"(tandem 1 main {
    %one = constant {value = dense<i32[]>[1]}
    %y = all_reduce(%one) {reduction = "sum"}
    output "y" %y })");
  EXPECT_THAT(Capped("tandem run m.tdm --ranks 256 --threads 1"), Exits(0, "y = 256,"));
}

TEST_F(Limits, APlanLargerThanTheMemory) {
  const auto run = [&](int64_t elements) {
    const std::string ones = Str(" = fill_constant() {shape = [", elements, "], dtype = \"f32\", value = 1.0}\n");
    Write("m.tdm", "tandem 1 main { %a" + ones + "%b" + ones + R"(
      %c = add(%a, %b)
      %d = concat(%a, %b, %c) {axis = 0}
      %y = reduce_max(%d) {axes = [0]}
      output "y" %y })");
    return Capped("tandem run m.tdm --threads 1");
  };
  EXPECT_THAT(run(1'000'000), Exits(0, "y = 2,"));
  EXPECT_THAT(run(40'000'000), Exits(2, "the plan needs at least", "614400000"));
  EXPECT_THAT(run(1'000'000'000'000), Exits(2, "needs 4000000000000 bytes"));
}

TEST_F(Limits, SmallFilesThatDeclareHugeTensors) {
  EXPECT_THAT(Opt("attributes {a = dense<f64[99999999999]>[1]}"), Exits(2, "cannot have 1 elements"));
  Write("m.tdm", R"(tandem 1 main { %x = input "x" : f32[?] output "y" %x })");
  const auto feed = [&](const std::string& bytes, const std::string& name = "") {
    Write("feed", bytes);
    return Capped("tandem run m.tdm --threads 1 --feed " + name + "feed");
  };
  const std::string header = "{'descr': '<f4', 'fortran_order': True, 'shape': (99999999999,)}";
  EXPECT_THAT(feed(Str("\x93NUMPY\1\0"s, static_cast<char>(header.size()), '\0', header), "x="), Exits(2, "cut off"));
  const std::string json = R"({"x": {"dtype": "BOOL", "shape": [99999999999], "data_offsets": [0, 99999999999]}})";
  EXPECT_THAT(feed(static_cast<char>(json.size()) + std::string(7, '\0') + json), Exits(2, "'x'", "cut off"));
  EXPECT_THAT(feed("\0\0\0\1\0\0\0\0{\"x\":"s + std::string(1 << 24, '[')), Exits(2, "64 levels"));

  io::WriteTensorFile(Path("x.npz"), {{"x", Tensor::Of<float>({1}, {3})}});
  std::string archive = Read("x.npz");
  EXPECT_THAT(feed(archive), Exits(0, "y = 3,"));
  // The member's size in the directory, which is all that a reader knows before it expands the member.
  archive.replace(archive.find("PK\1\2") + 24, 4, "\0\0\0\xF0"s);
  EXPECT_THAT(feed(archive), Exits(2, "'x.npy'", "expand to more than", "uncompressed"));
}

// It has an input, a variable and an output for each name.
std::string ModelWithNames(const std::vector<std::string>& names) {
  std::string variables;
  std::string startup;
  std::string main;
  for (size_t i = 0; i < names.size(); ++i) {
    std::string name = "\"";
    for (const unsigned char c : names[i]) name += Str("\\x", "0123456789abcdef"[c / 16], "0123456789abcdef"[c % 16]);
    name += '"';
    variables += Str("variable ", name, " : f32[2]\n");
    startup += Str("%", i, " = constant {value = dense<f32[2]>[1, ", i, "]} assign ", name, " %", i, "\n");
    main += Str("%x", i, " = input ", name, " : f32[2] %w", i, " = read ", name, " %", name, " = add(%x", i, ", %w", i,
                ") {scope = ", name, "} output ", name, " %", name, " assign ", name, " %", name, "\n");
  }
  return Str("tandem 1\n", variables, "startup {\n", startup, "}\nmain {\n", main, "}\n");
}

class Files : public ShellTest {
 protected:
  void WriteModelAndFeed(const std::vector<std::string>& names) const {
    Write("m.tdm", ModelWithNames(names));
    Attrs feeds;
    for (const std::string& name : names) feeds.set(name, Tensor::Of<float>({2}, {10, 20}));
    io::WriteTensorFile(Path("feed.npz"), feeds);
  }

  // What a name would leave if it were taken for a path or a command, in the folder or just above it.
  std::string StrayFiles() const {
    return Shell("find . -name 'x*' -o -name ran; find .. -maxdepth 1 -name 'x*'").output;
  }
};

// A limit on the size of files stands in for the disk. The long name makes every file pass it, and the wrapper lifts it
// for the worker, whose files are in the work folder.
TEST_F(Files, AFullDiskLosesNoEarlierFile) {
  WriteModelAndFeed({std::string(20'000, 'n')});
  Write("lift", "ulimit -S -f unlimited; exec \"$@\"");
  std::filesystem::create_directory(Path("out"));
  const auto when_full = [&](const std::string& command) {
    const std::string more = command.starts_with("opt") ? "" : " --feed feed.npz --wrapper 'bash lift'";
    return Shell("set -o pipefail; (ulimit -S -f 16; tandem " + command + more + " 2>&1) | cut -c -300");
  };
  const std::string check = "check m.tdm $PLANTED --pass planted.scale:by=2";
  const std::pair<std::string, std::string> cases[] = {{"run m.tdm --out out/y.npz", "y.npz"},
                                                       {"run m.tdm --out out/y.safetensors", "y.safetensors"},
                                                       {"run m.tdm --save out/w.safetensors", "w.safetensors"},
                                                       {"run m.tdm --profile out", "trace.json"},
                                                       {"run m.tdm --steps 1000 --json out/run.json", "run.json"},
                                                       {"opt m.tdm -o out/m.tdm", "m.tdm"},
                                                       {"opt m.tdm -o out/m.tdmb", "m.tdmb"},
                                                       {check + " --json out/check.json", "check.json"},
                                                       {check + " --report out/report.html", "report.html"}};
  for (const auto& [command, file] : cases) {
    Write("out/" + file, "earlier");
    const bool run_fails = command.starts_with("run") && !file.ends_with("run.json");
    EXPECT_THAT(when_full(command), Exits(run_fails ? 1 : 2, "cannot write out/" + file, "File too large"));
    EXPECT_EQ(Read("out/" + file), "earlier") << command;
    std::filesystem::remove(Path("out/" + file));
    EXPECT_TRUE(std::filesystem::is_empty(Path("out"))) << command;
  }

  ASSERT_THAT(Shell("tandem " + check + " --feed feed.npz --shrink 0 >printed"), Exits(1));
  EXPECT_THAT(when_full(check), AllOf(Exits(1, "different", "File too large"), Not(Exits(1, "tandem replay"))));
  EXPECT_THAT(Shell("$(sed -n 's/^ *to repeat it: //p' printed)"), Exits(1, "different"));
}

const std::vector<std::string> kOddNames = {"</script>'\"$(touch ran)\n\xFF",
                                            "../x",
                                            "/x",
                                            "__MACOSX/x",
                                            "x.npy",
                                            "größe\t\x1B",
                                            "\xFE",
                                            "\xFD",
                                            "\xEE\xBF\xBD",
                                            "{rank}/"};

TEST_F(Files, ANameStaysANameInTensorFiles) {
  WriteModelAndFeed(kOddNames);
  ASSERT_THAT(Shell("set -e; tandem opt m.tdm -o b.tdmb; tandem opt b.tdmb -o b.tdm\n"
                    "tandem run b.tdm --feed feed.npz --out y.npz --save w.safetensors --profile p\n"
                    "tandem run b.tdm --feed y.npz --load w.safetensors --out y.safetensors"),
              Exits(0));
  const io::TensorFile first = io::ReadTensorFile(Path("y.npz"));
  const io::TensorFile second = io::ReadTensorFile(Path("y.safetensors"));
  for (size_t i = 0; i < kOddNames.size(); ++i) {
    EXPECT_THAT(first.tensors.at(kOddNames[i]).tensor.values(), ::testing::ElementsAre(11, 20 + i));
    EXPECT_THAT(second.tensors.at(kOddNames[i]).tensor.values(), ::testing::ElementsAre(22, 40 + 2 * i));
  }
  std::string details;
  for (const Attrs& event : Json("p/trace.json").AsDict().get<std::vector<Attrs>>("traceEvents")) {
    details += event.get<Attrs>("args").get<std::string>("detail", "");
  }
  for (const std::string& name : kOddNames) EXPECT_THAT(details, HasSubstr(name));
  EXPECT_THAT(StrayFiles(), "");
}

TEST_F(Files, ANameStaysANameInAVerdictAndItsReproduction) {
  WriteModelAndFeed(kOddNames);
  // The printed command must survive a shell, whatever the folder is called.
  ASSERT_THAT(Shell(R"sh(export TMPDIR="$TMPDIR/it's \$(touch ran)"; mkdir "$TMPDIR"
    tandem check m.tdm --feed feed.npz $PLANTED --pass planted.scale:by=2 --json v.json --report r.html >printed
    eval "$(sed -n 's/^ *to repeat it: //p' printed) --json again.json")sh"),
              Exits(1, "different"));
  for (const char* file : {"v.json", "again.json"}) {
    EXPECT_EQ(Json(file).AsDict().get<Attrs>("blame").get<std::string>("tensor"), kOddNames[0]);
  }
  EXPECT_THAT(Read("r.html"), AllOf(HasSubstr(io::ToUtf8("&lt;/script&gt;&#39;&quot;$(touch ran)\n\xFF")),
                                    Not(HasSubstr("</script>")), Not(HasSubstr("\xFF"))));
  EXPECT_THAT(StrayFiles(), "");
}

}  // namespace
}  // namespace tandem::cli
