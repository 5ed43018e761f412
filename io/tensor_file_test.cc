#include "io/tensor_file.h"

#include <filesystem>
#include <random>

#include "io/file.h"
#include "io/json.h"
#include "io/utf8.h"
#include "testing/support/matchers.h"

namespace tandem::io {
namespace {

using namespace std::string_literals;

std::string Path(const std::string& name) { return ::testing::TempDir() + name; }

TensorFile Read(const std::string& bytes) {
  WriteFile(Path("given"), {bytes});
  return ReadTensorFile(Path("given"));
}

std::string Npy(char version, const std::string& header, const std::string& data) {
  return "\x93NUMPY"s + version + '\0' + static_cast<char>(header.size()) + std::string(version == 1 ? 1 : 3, '\0') +
         header + data;
}

Attrs EveryType() {
  Attrs tensors{{"../odd \"name\" é", Tensor::Of<double>({}, {2.5})}, {"empty", Tensor::Zeros({DType::kI32, {3, 0}})}};
  for (int i = 0; i <= static_cast<int>(DType::kF64); ++i) {
    tensors.set(Str(i), Tensor::FromValues({static_cast<DType>(i), {1, 3}}, {1, 0, 1}));
  }
  return tensors;
}

TEST(TensorFile, EveryTypeRoundTripsInBothFormats) {
  for (const char* name : {"all.npz", "all.safetensors"}) {
    WriteTensorFile(Path(name), EveryType());
    const TensorFile file = ReadTensorFile(Path(name));
    EXPECT_EQ(file.tensors.size(), EveryType().size());
    for (const auto& [key, tensor] : EveryType()) {
      EXPECT_EQ(ConvertStored(file.tensors.at(key), tensor.AsTensor().dtype()), tensor.AsTensor()) << name << key;
    }
    WriteTensorFile(Path(name), {});
    EXPECT_TRUE(ReadTensorFile(Path(name)).tensors.empty());
  }
}

TEST(TensorFile, ReadsFortranOrderBigEndianAndLaterVersions) {
  for (const char version : {1, 2, 3}) {
    const std::string file =
        Npy(version, "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }\n", "\0\1\0\4\0\2\0\5\0\3\1\0"s);
    EXPECT_EQ(Read(file).tensors.at("").tensor, Tensor::Of<int16_t>({2, 3}, {1, 2, 3, 4, 5, 256}));
  }
}

TEST(TensorFile, Uint16IsTokensOrBfloat16AsTheInputNeeds) {
  const StoredTensor stored =
      Read(Npy(1, "{'descr': '<u2', 'fortran_order': False, 'shape': (), }", "\x80\xbf")).tensors.at("");
  EXPECT_EQ(ConvertStored(stored, DType::kI64).at(0), 0xbf80);
  EXPECT_EQ(ConvertStored(stored, DType::kBF16).at(0), -1);
}

TEST(TensorFile, ConversionRefusesToChangeAnInteger) {
  const auto converting = [](const Tensor& tensor, DType dtype) { return [=] { ConvertStored({tensor}, dtype); }; };
  EXPECT_EQ(ConvertStored({Tensor::Of<double>({}, {0.1})}, DType::kF32), Tensor::Of<float>({}, {0.1F}));
  EXPECT_THAT(converting(Tensor::Of<int64_t>({2}, {1, 1LL << 31}), DType::kI32),
              FailsWith(Code::kInvalidArgument, "element 1"));
  EXPECT_THAT(converting(Tensor::Of<int64_t>({}, {(1 << 24) + 1}), DType::kF32), FailsWith(Code::kInvalidArgument));
  EXPECT_THAT(converting(Tensor::Of<float>({}, {0.5}), DType::kI64), FailsWith(Code::kInvalidArgument));
}

TEST(TensorFile, BadFilesAreRefusedWithTheCause) {
  const auto reading = [](const std::string& bytes) { return [=] { Read(bytes); }; };
  constexpr Code kBad = Code::kInvalidArgument;
  EXPECT_THAT(reading(""), FailsWith(kBad, "given", "not a .npz"));
  EXPECT_THAT(reading("version https://git-lfs.example/spec"), FailsWith(kBad, "LFS"));
  EXPECT_THAT(reading(Npy(1, "{'descr': '|O', 'fortran_order': False, 'shape': (1,)}", "x")),
              FailsWith(kBad, "objects"));
  EXPECT_THAT(reading(Npy(1, "{'descr': '<f8', 'fortran_order': False, 'shape': (99999999999,)}", "")),
              FailsWith(kBad, "cut off"));
  EXPECT_THAT([] { WriteTensorFile(Path("absent/x.npz"), {}); }, FailsWith(Code::kNotFound, "absent/x.npz"));
}

TEST(TensorFile, CutAndDamagedFilesNeverCrash) {
  std::mt19937 random(1);
  for (const char* name : {"whole.npz", "whole.safetensors"}) {
    WriteTensorFile(Path(name), EveryType());
    const std::string whole(FileBytes(Path(name)).bytes());
    for (int trial = 0; trial < 100; ++trial) {
      EXPECT_THROW(Read(whole.substr(0, random() % whole.size())), Error);
      std::string damaged = whole;
      damaged[random() % whole.size()] = whole[random() % whole.size()];
      if (TdmError* error = CatchErrors([&] { Read(damaged); })) {
        EXPECT_EQ(Api().error_code(error), TDM_INVALID_ARGUMENT) << Api().error_message(error);
        Api().error_destroy(error);
      }
    }
  }
}

std::string Safetensors(const std::string& header) {
  return static_cast<char>(header.size()) + std::string(7, '\0') + header + "\1\1\1\1";
}

TEST(TensorFile, NullMetadataAndAnUnusedTypeDoNoHarm) {
  const TensorFile file =
      Read(Safetensors(R"({"__metadata__": null, "a":{"dtype":"U8","shape":[2],"data_offsets":[0,2]},)"
                       R"("b":{"dtype":"F8_E4M3","shape":[2],"data_offsets":[2,4]}})"));
  EXPECT_EQ(file.tensors.at("a").tensor, Tensor::Of<uint8_t>({2}, {1, 1}));
  EXPECT_THAT([&] { ConvertStored(file.tensors.at("b"), DType::kF32); }, FailsWith(Code::kInvalidArgument, "F8_E4M3"));
}

TEST(TensorFile, ReadsTheBfloat16OfMlDtypes) {
  for (const char* type : {"<V2", "|V2"}) {
    const TensorFile file =
        Read(Npy(1, Str("{'descr': '", type, "', 'fortran_order': False, 'shape': (), }"), "\x80\xbf"));
    EXPECT_EQ(ConvertStored(file.tensors.at(""), DType::kBF16).at(0), -1);
  }
}

TEST(TensorFile, ATensorGivesDLPackItsStrides) {
  const Tensor tensor = Tensor::Zeros({DType::kF32, {2, 3, 4}});
  const DLTensor view = tensor.ToDLPack();
  EXPECT_EQ(Shape(view.strides, view.strides + 3), (Shape{12, 4, 1}));
}

TEST(TensorFile, AmbiguousHeadersAreRefused) {
  const auto reading = [](const std::string& bytes) { return [=] { Read(bytes); }; };
  constexpr Code kBad = Code::kInvalidArgument;
  const std::string pair = R"({"dtype": "BOOL", "shape": [2], "data_offsets": )";
  const std::string first = R"({"a": )" + pair + "[0, 2]}, ";
  EXPECT_EQ(Read(Safetensors(first + R"("b": )" + pair + "[2, 4]}}")).tensors.size(), 2);
  EXPECT_THAT(reading(Safetensors(first + R"("b": )" + pair + "[1, 3]}}")), FailsWith(kBad, "'a' and 'b' overlap"));
  EXPECT_THAT(reading(Safetensors(first + R"("a": )" + pair + "[2, 4]}}")), FailsWith(kBad, "'a' twice"));
  EXPECT_THAT(reading(Npy(1, "{'descr': '|u1', 'fortran_order': 1, 'shape': ()}", "x")),
              FailsWith(kBad, "fortran_order"));
  EXPECT_THAT(reading(Npy(1, "{'descr': '!i2', 'fortran_order': False, 'shape': ()}", "xx")), FailsWith(kBad, "'!i2'"));
}

TEST(TensorFile, ANpyHeaderMayHaveTheLengthThatLooksLikeSafetensors) {
  std::string header = "{'descr': '|u1', 'fortran_order': False, 'shape': ()}";
  header.resize('{', ' ');
  EXPECT_EQ(Read(Npy(1, header, "\7")).tensors.at("").tensor.at(0), 7);
}

TEST(TensorFile, AMemberIsReadNoFurtherThanItsArray) {
  WriteTensorFile(Path("long.npz"), {{"x", Tensor::Zeros({DType::kU8, {9}})}});
  std::string archive(FileBytes(Path("long.npz")).bytes());
  archive.replace(archive.find("(9,)"), 4, "(1,)");
  EXPECT_THAT([&] { Read(archive); }, FailsWith(Code::kInvalidArgument, "'x'", "more bytes than u8[1]"));
}

TEST(Utf8, AnyBytesPassThroughJson) {
  EXPECT_EQ(ToUtf8("aé€😀"), "aé€😀");
  for (const char* bytes : {"\x80", "\xC0\xAF", "\xE0\x9F\x80", "\xED\xA0\x80", "\xF0\x8F\x80\x80", "\xF4\x90\x80\x80",
                            "\xE2\x82", "\xE2\x82x", "\xEE\xBE\x80"}) {
    EXPECT_NE(ToUtf8(bytes), bytes);
    EXPECT_EQ(FromJson(ToJson(Attrs{{bytes, bytes}})), Attr(Attrs{{bytes, bytes}}));
  }
}

TEST(File, WritingThroughALinkReplacesItsTarget) {
  WriteFile(Path("target"), {"old"});
  std::filesystem::create_symlink(Path("target"), Path("link"));
  WriteFile(Path("link"), {"new"});
  EXPECT_EQ(FileBytes(Path("target")).bytes(), "new");
}

}  // namespace
}  // namespace tandem::io
