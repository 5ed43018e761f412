#include <cmath>
#include <random>

#include "tandem/sharding.h"
#include "testing/support/matchers.h"

namespace tandem {
namespace {

constexpr const char* kEverything = R"(tandem 2 lenient
attributes {stage = "partition", rank = 1, world_size = 2, "odd name" = {nested = [[], [1, 2.5, "x", none]]}}
mesh @m = [0, 1] as x=2, "y z"=1
group 1 = [1, 0]
variable "w" : f32[2] {shard = @m[x+"y z"], global_shape = [4], offsets = [2]}

startup {
  %0 = constant {value = dense<f32[2]>[7.038531e-26, -0.0]} : f32[2]
  assign "w" %0
}

main {
  %"naïve \"x\"" = input "x" {shard = @m[_, x, _] partial max("y z")} : f32[batch,?,8]
  %w = read "w" : f32[2]
  %7, %a.b = test.pair(%w) {reals = [1e+100, inf, -inf, nan, nan(-1), 1.0], text = "\x00\x0a\\"} : f32[2] {note = true}, f32[2]
  %i = constant {value = dense<i64[2]>[9223372036854775807, -9223372036854775808]} : i64[2]
  %h = constant {value = dense<f16[1]>"AX4="} : f16[1]
  %b = test.copy(%w) {flags = dense<bool[2]>[true, false], half = dense<bf16[]>[1.5], body = program {
    main {
      %x = input "x" : u8[0]
      output "y" %x
    }
  }} : f32[2]
  test.talk(%b) {ring_id = 1}
  output "y" %7
}
)";

auto Parsing(const std::string& text) {
  return [text] { Module::Parse(text, "m.tdm"); };
}

TEST(Format, TextRoundTrips) { EXPECT_EQ(Module::Parse(kEverything).ToText(), kEverything); }

TEST(Format, BinaryRoundTrips) {
  EXPECT_EQ(Module::Parse(Module::Parse(kEverything).ToBinary()).ToText(), kEverything);
}

TEST(Format, CloneKeepsEverything) { EXPECT_EQ(Module::Parse(kEverything).Clone().ToText(), kEverything); }

TEST(Format, ReadsTextAsPeopleSaveIt) {
  const Module module = Module::Parse(
      "\xEF\xBB\xBF# A comment.\r\ntandem 1\r\nmain {\r\n\t%größe = input \"x\" : float32[2,] // Another.\r\n"
      "\t%y = test.copy( %größe )\r\n\toutput \"y\" %y\r\n}");
  EXPECT_EQ(module.main().Find("y").type(), (Type{DType::kF32, {2}}));
  EXPECT_TRUE(module.main().Find("größe"));
}

TEST(Format, ErrorsGiveThePlaceAndTheRemedy) {
  const std::string start = "tandem 1\nmain {\n  %xy = input \"x\" : f32[2]\n";
  constexpr Code kBad = Code::kInvalidArgument;
  EXPECT_THAT(Parsing(""), FailsWith(kBad, "m.tdm:1:1", "the file ends"));
  EXPECT_THAT(Parsing("tandem 3"), FailsWith(kBad, "version 3", "upgrade"));
  EXPECT_THAT(Parsing(start), FailsWith(kBad, "m.tdm:4:1", "the file ends"));
  EXPECT_THAT(Parsing(start + "  %y = test.copy(%xz)\n}"), FailsWith(kBad, "m.tdm:4:18", "did you mean 'xy'"));
  EXPECT_THAT(Parsing(start + "  %y = test.cpy(%xy)\n}"), FailsWith(Code::kNotFound, "m.tdm:4:3", "'test.copy'"));
  EXPECT_THAT(Parsing(start + "  %y = test.copy(%xy) : f32[3]\n}"), FailsWith(kBad, "m.tdm:4:3", "f32[2]"));
  EXPECT_THAT(Parsing(start + "  %xy = test.copy(%xy)\n}"), FailsWith(Code::kAlreadyExists, "m.tdm:4:3"));
  EXPECT_THAT(Parsing(start + "  test.talk() {ring_id = 3}\n}"), FailsWith(kBad, "m.tdm:4:3", "ring_id 3"));
  EXPECT_THAT(Parsing("tandem 1\nmesh @m = [0, 1, 2] as x=2\n"), FailsWith(kBad, "m.tdm:2:", "3 ranks"));
}

TEST(Format, RefusesWhatIsPastTheLimits) {
  const auto nested = [](int levels) {
    return "tandem 1 attributes {a = " + std::string(levels, '[') + std::string(levels, ']') + "}";
  };
  const auto input = [](const std::string& type) { return "tandem 1 main { %x = input \"x\" : " + type + " }"; };
  EXPECT_EQ(Module::Parse(Module::Parse(nested(64)).ToBinary()).ToText(), Module::Parse(nested(64)).ToText());
  EXPECT_THAT(Parsing(nested(65)), FailsWith(Code::kInvalidArgument, "64 levels"));
  EXPECT_THAT(Parsing(nested(1000000)), FailsWith(Code::kInvalidArgument, "64 levels"));
  EXPECT_EQ(Module::Parse(input(Str("f32", Shape(16, 1)))).main().Find("x").rank(), 16);
  EXPECT_THAT(Parsing(input(Str("f32", Shape(17, 1)))), FailsWith(Code::kInvalidArgument, "16 dimensions"));
  EXPECT_THAT(Parsing(input("f32[4294967296,4294967296,0]")), FailsWith(Code::kInvalidArgument, "too many"));
  EXPECT_THAT(Parsing("tandem 1 attributes {a = dense<f64[99999999999]>\"AAAA\"}"),
              FailsWith(Code::kInvalidArgument, "cannot have 3 bytes"));
}

TEST(Format, EveryCutOfABinaryFileIsRefused) {
  const std::string whole = Module::Parse(kEverything).ToBinary();
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_THAT(Parsing(whole.substr(0, size)), FailsWith(Code::kInvalidArgument, "m.tdm")) << size;
  }
}

TEST(Format, DamagedFilesAreRefusedOrRoundTrip) {
  std::mt19937 random(1);
  int refused = 0;
  for (const std::string& whole : {std::string(kEverything), Module::Parse(kEverything).ToBinary()}) {
    int changed_and_accepted = 0;
    for (int trial = 0; trial < 3000; ++trial) {
      std::string damaged = whole;
      damaged[random() % damaged.size()] =
          trial % 2 == 0 ? whole[random() % whole.size()] : static_cast<char>(random());
      std::string text;
      try {
        text = Module::Parse(damaged).ToText();
      } catch (const Error&) {
        ++refused;
        continue;
      }
      EXPECT_EQ(Module::Parse(text).ToText(), text);
      changed_and_accepted += damaged == whole ? 0 : 1;
    }
    EXPECT_GT(changed_and_accepted, 0);
  }
  EXPECT_GT(refused, 1000);
}

}  // namespace
}  // namespace tandem
