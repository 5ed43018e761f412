#include "testing/hostile/readers.h"

#include <zip.h>

#include <algorithm>
#include <set>

#include "absl/strings/str_split.h"
#include "io/file.h"
#include "io/tensor_file.h"
#include "plugins/importers/onnx/text_model.h"
#include "tandem/compile.h"
#include "tandem/importer.h"
#include "testing/conformance/ops/op_case.h"

namespace tandem::hostile {
namespace {

using Check = std::function<void()>;
using Texts = std::vector<std::string>;

Check ReadModule(const std::string& path) { return RoundTrips(Module::Parse(Content(path), path)); }

// The op cases bring every family's ops, and the file the rest of the syntax.
Texts SampleModules() {
  Texts samples;
  for (const OpCase& op_case : AllOpCases()) {
    if (!op_case.large) samples.push_back(BuildCase(op_case, op_case.dtypes[0]).module.ToText());
  }
  const Texts written = Paragraphs("samples.txt");
  for (const size_t cases = samples.size(); samples.size() < cases * 3 / 2;) {
    samples.insert(samples.end(), written.begin(), written.end());
  }
  return samples;
}

Reader TextReader() {
  const Texts samples = SampleModules();
  const auto mutate = [damage = TextMutator(samples)](const std::string& input, Random& random) {
    if (!random.OneIn(4)) return damage(input, random);
    // Without its declared types, an op agrees with whatever its operands have become.
    std::string text;
    for (const std::string_view line : absl::StrSplit(input, '\n')) {
      const bool is_op = line.find('(') != std::string::npos;
      text += Str(line.substr(0, is_op ? line.rfind(" : ") : line.size()), "\n");
    }
    return damage(text, random);
  };
  return {samples, mutate, ReadModule};
}

Reader BinaryReader() {
  Texts samples = SampleModules();
  for (std::string& sample : samples) sample = Module::Parse(sample).ToBinary();
  return {samples, MessageMutator("tandem.stored.File", samples), ReadModule};
}

// Gives a paragraph of nodes the declarations that it mentions, which makes a graph.
std::string OnnxGraph(const std::string& nodes, const Texts& declarations) {
  const std::set<std::string> words = absl::StrSplit(nodes, absl::ByAnyChar("(), "));
  std::string inputs;
  std::string initializers;
  for (const std::string& declaration : declarations) {
    const Texts parts = absl::StrSplit(declaration, ' ');
    std::string& list = parts.size() > 2 ? initializers : inputs;
    if (words.contains(parts[1])) list += (list.empty() ? "" : ", ") + declaration;
  }
  return Str("g (", inputs, ") => (y) <", initializers, "> {", nodes, "}");
}

Reader OnnxReader() {
  const Texts paragraphs = Paragraphs("onnx_samples.txt");
  const Texts declarations = absl::StrSplit(paragraphs[0], '\n');
  Texts lines = absl::StrSplit(paragraphs[1], '\n');
  for (const std::string_view op : absl::StrSplit(paragraphs[2], absl::ByAnyChar(" \n"))) {
    lines.push_back(Str("y = ", op, op.ends_with(')') ? "" : "(x)"));
  }
  Texts samples;
  for (const std::string& nodes : lines) {
    const std::string functions = nodes.find("local.") == std::string::npos ? "" : paragraphs[3];
    samples.push_back(
        importers::onnx_import::TextModel(OnnxGraph(nodes, declarations) + functions, 23).SerializeAsString());
  }
  const auto read = [](const std::string& path) -> Check {
    const Module module;
    Import(path, {{"default_dims", Shape{2}}, {"training", Content(path).size() % 2 == 0}}, module);
    return [module] {
      module.Verify();
      RoundTrips(module)();
    };
  };
  return {samples, MessageMutator("onnx.ModelProto", samples), read};
}

std::function<Check(const std::string&)> TensorReading(const std::string& copy) {
  return [copy](const std::string& path) -> Check {
    return [copy, file = io::ReadTensorFile(path)] {
      Attrs tensors;
      for (const auto& [name, stored] : file.tensors) tensors.set(name, stored.tensor);
      io::WriteTensorFile(copy, tensors);
      const io::TensorFile again = io::ReadTensorFile(copy);
      Require(again.tensors.size() == tensors.size(), "writing and reading changes the number of tensors");
      for (const auto& [name, stored] : file.tensors) {
        Require(io::ConvertStored(again.tensors.at(name), stored.tensor.dtype()) == stored.tensor, "'", name,
                "' does not round-trip");
      }
    };
  };
}

std::string LittleEndian(uint64_t number, size_t bytes) { return {reinterpret_cast<const char*>(&number), bytes}; }

// Enough for any sample's elements.
std::string Elements(size_t count = 96) { return std::string(count, '\3'); }

std::string Npy(const std::string& header, int version, const std::string& elements) {
  return Str("\x93NUMPY", LittleEndian(version, 2), LittleEndian(header.size(), version == 1 ? 2 : 4), header,
             elements);
}

std::string Zip(const Texts& members, Random& random) {
  const char* const names[] = {"x.npy",       "../x.npy", "größe.npy", "\xFF.npy",
                               "a\x1B\n.npy", "x",        ".npy",      "__MACOSX/x.npy"};
  zip_source_t* buffer = zip_source_buffer_create(nullptr, 0, 0, nullptr);
  zip_source_keep(buffer);
  zip_t* archive = zip_open_from_source(buffer, ZIP_TRUNCATE, nullptr);
  size_t name = random.Below(std::size(names));
  for (const std::string& member : members) {
    const int64_t index = zip_file_add(archive, names[name++ % std::size(names)],
                                       zip_source_buffer(archive, member.data(), member.size(), 0), 0);
    zip_set_file_compression(archive, index, random.OneIn(4) ? ZIP_CM_DEFLATE : ZIP_CM_STORE, 0);
    zip_file_set_dostime(archive, index, 0, 0x21, 0);
  }
  zip_stat_t facts{};
  Require(zip_close(archive) == 0 && zip_source_stat(buffer, &facts) == 0 && zip_source_open(buffer) == 0,
          "cannot make an archive");
  std::string bytes(facts.size, '\0');
  zip_source_read(buffer, bytes.data(), bytes.size());
  zip_source_close(buffer);
  zip_source_free(buffer);
  return bytes;
}

// A damaged header goes into a sound .npy file, and that into a sound archive, unless those are what is damaged.
Reader NumpyReader(const std::string& folder) {
  Texts headers;
  for (const char* rest :
       {"'<f4', 'fortran_order': False, 'shape': (2, 3, 4)", "'>i8', 'fortran_order': True, 'shape': (3L, 4L)",
        "'|b1', 'fortran_order': True, 'shape': (96, 1, )", "'<u2', 'fortran_order': False, 'shape': (48,)",
        "'>f2', 'fortran_order': True, 'shape': (2, 4, 2, 3)"}) {
    headers.push_back(Str("{'descr': ", rest, ", }\n"));
  }
  Texts samples;
  Random seeded(0);
  for (const std::string& header : headers) {
    samples.push_back(Npy(header, 1, Elements()));
    samples.push_back(Zip({samples.back(), samples[0]}, seeded));
  }
  const auto mutate = [headers, damage = TextMutator(headers)](const std::string& input, Random& random) {
    if (random.OneIn(3)) return MutateBytes(input, random);
    std::string header = random.Pick(headers);
    for (size_t count = random.Below(4); count > 0; --count) header = damage(header, random);
    const auto version = static_cast<int>(1 + random.Below(3));
    std::string array = Npy(header, version, Elements(random.OneIn(4) ? random.Below(200) : 96));
    if (random.OneIn(8)) array = MutateBytes(array, random);
    return random.OneIn(2) ? array : Zip({array, Npy(headers[0], 1, Elements())}, random);
  };
  return {samples, mutate, TensorReading(folder + "/copy.npz")};
}

Reader SafetensorsReader(const std::string& folder) {
  const Texts headers = {
      R"({"x": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}})",
      R"({"x": {"dtype": "U16", "shape": [4], "data_offsets": [1, 9]}, "__metadata__": {"format": "pt", "a": null}})",
      R"({"b": {"dtype": "BOOL", "shape": [8, 1], "data_offsets": [0, 8]}, "\u00e9": {"dtype": "I64", "shape": [], "data_offsets": [8, 16]}})",
      R"({"e": {"dtype": "BF16", "shape": [0, 5], "data_offsets": [96, 96]}, "u": {"dtype": "U8", "shape": [7], "data_offsets": [0, 7]}})"};
  const auto frame = [](const std::string& header) { return LittleEndian(header.size(), 8) + header + Elements(); };
  Texts samples;
  for (const std::string& header : headers) samples.push_back(frame(header));
  const auto mutate = [frame, damage = TextMutator(headers)](const std::string& input, Random& random) {
    const size_t framing = frame("").size();
    if (input.size() < framing || random.OneIn(8)) return MutateBytes(input, random);
    return frame(damage(input.substr(8, input.size() - framing), random));
  };
  return {samples, mutate, TensorReading(folder + "/copy.safetensors")};
}

// A file has a pass a line, as --pass takes it. The samples set every option of every loaded pass.
Reader OptionsReader() {
  Texts samples;
  for (const EntryInfo& entry : ListEntries()) {
    if (entry.interface != TDM_INTERFACE_PASS) continue;
    const auto& pass = GetEntry<TdmPass>(TDM_INTERFACE_PASS, entry.name);
    if (pass.required != 0) continue;
    std::string spec = entry.name;
    for (int i = 0; i < pass.option_count; ++i) {
      const Attr value = Attr::FromC(pass.options[i].default_value);
      spec += Str(i == 0 ? ":" : ",", pass.options[i].name, "=",
                  value.kind() == Attr::Kind::kString ? value.AsString()
                  : value.kind() == Attr::Kind::kBool ? Str(value.AsBool())
                                                      : Str(static_cast<int64_t>(value.AsFloat())));
    }
    samples.push_back(samples.empty() ? spec : Str(spec, "\n", samples[0], "\n"));
    samples.push_back(spec);
  }
  const auto read = [](const std::string& path) -> Check {
    const Texts specs = absl::StrSplit(Content(path), '\n', absl::SkipEmpty());
    return [solved = PassManager({.passes = specs, .auto_solve_conflict = specs.size() > 1}).passes()] {
      Require(PassManager({.passes = solved}).passes() == solved, "the solved list ", solved, " is solved differently");
    };
  };
  return {samples, TextMutator(samples), read};
}

}  // namespace

std::string Content(const std::string& path) { return std::string(io::FileBytes(path).bytes()); }

Texts Paragraphs(const std::string& name) {
  const Texts parts = absl::StrSplit(Content("testing/hostile/" + name), "\n\n");
  return {parts.begin() + 1, parts.end()};
}

Check RoundTrips(const Module& module) {
  return [module] {
    const std::string text = module.ToText();
    Require(Module::Parse(text).ToText() == text, "the text form does not round-trip:\n", text);
    Require(Module::Parse(module.ToBinary()).ToText() == text, "the binary form does not round-trip:\n", text);
    Require(module.Clone().ToText() == text, "a clone differs:\n", text);
  };
}

Reader MakeReader(const std::string& name, const std::string& folder) {
  if (name == "tdm") return TextReader();
  if (name == "tdmb") return BinaryReader();
  if (name == "npz") return NumpyReader(folder);
  if (name == "safetensors") return SafetensorsReader(folder);
  if (name == "onnx") return OnnxReader();
  if (name == "paddle") return PaddleProgramReader(folder);
  if (name == "pdiparams") return PaddleWeightReader(folder);
  Require(name == "options", "there is no reader '", name,
          "'; use tdm, tdmb, npz, safetensors, onnx, paddle, pdiparams or options");
  return OptionsReader();
}

}  // namespace tandem::hostile
