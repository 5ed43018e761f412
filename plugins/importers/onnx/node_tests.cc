// Usage: node_tests FOLDER
// Runs the node tests that ship in the onnx Python package, each as it is and with the recommended passes. A case whose
// ops and types are all supported must pass, and any other must pass or be refused.
#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>

#include "plugins/importers/onnx/element_type.h"
#include "plugins/importers/onnx/model_file.h"
#include "tandem/compile.h"
#include "tandem/executor.h"
#include "tandem/importer.h"

namespace tandem::importers::onnx_import {
namespace {

namespace fs = std::filesystem;

bool IsSupported(const onnx::ValueInfoProto& info) {
  for (int i = 0; i < internal::kDTypeCount; ++i) {
    if (ElementTypeNumber(static_cast<DType>(i)) == info.type().tensor_type().elem_type()) return true;
  }
  return false;
}

// Going by `tandem plugins` and docs/onnx.md, and not by what the importer makes of it.
bool IsSupported(const onnx::GraphProto& graph) {
  for (const onnx::NodeProto& node : graph.node()) {
    if (!node.domain().empty() || FindEntry<void>("onnx_op", node.op_type()) == nullptr) return false;
    for (const onnx::AttributeProto& attribute : node.attribute()) {
      if (attribute.has_g() && !IsSupported(attribute.g())) return false;
    }
  }
  const auto is_supported = [](const onnx::ValueInfoProto& info) { return IsSupported(info); };
  return std::ranges::all_of(graph.input(), is_supported) && std::ranges::all_of(graph.output(), is_supported);
}

Tensor ReadData(const fs::path& folder, const char* kind, int index) {
  const fs::path path = folder / "test_data_set_0" / Str(kind, "_", index, ".pb");
  std::ifstream file(path, std::ios::binary);
  onnx::TensorProto proto;
  Require(proto.ParseFromIstream(&file), "cannot read ", path.string());
  return ReadTensor(proto, "");
}

// By the tolerance of ONNX's own runner. "" if they agree.
std::string Mismatch(const Tensor& actual, const Tensor& expected) {
  if (actual.type() != expected.type()) return Str("it is ", actual.type(), ", not ", expected.type());
  if (!IsFloat(actual.dtype())) return actual == expected ? "" : "its elements differ";
  const double rtol = actual.dtype() == DType::kBF16 ? 0x1p-6 : 1e-3;
  for (int64_t i = 0; i < actual.elements(); ++i) {
    const double got = actual.at(i);
    const double wanted = expected.at(i);
    if (got == wanted || (std::isnan(got) && std::isnan(wanted))) continue;
    if (std::isfinite(wanted) && std::abs(got - wanted) <= 1e-7 + rtol * std::abs(wanted)) continue;
    return Str("element ", i, " is ", got, ", not ", wanted);
  }
  return "";
}

// Throws if the case is refused.
std::string RunCase(const fs::path& folder, const onnx::GraphProto& graph) {
  Attrs feeds;
  Attrs shapes;
  for (int i = 0; i < graph.input_size() && IsSupported(graph.input(i)); ++i) {
    const Tensor tensor = ReadData(folder, "input", i);
    feeds.set(graph.input(i).name(), tensor);
    shapes.set(graph.input(i).name(), tensor.shape());
  }
  const Module module;
  Import(folder / "model.onnx", {{"feeds", feeds}, {"feed_shapes", shapes}}, module);
  for (const bool optimize : {false, true}) {
    CompileOptions options;
    if (optimize) options.passes = RecommendedPasses();
    const Module compiled = Compile(module, options).module;
    const Executor executor;
    executor.Run(compiled.startup());
    const Attrs results = executor.Run(compiled.main(), feeds);
    for (int i = 0; i < graph.output_size(); ++i) {
      const std::string& name = graph.output(i).name();
      const std::string mismatch = Mismatch(results.get<Tensor>(name.c_str()), ReadData(folder, "output", i));
      if (!mismatch.empty()) return Str("the output '", name, "'", optimize ? " with -O: " : ": ", mismatch);
    }
  }
  return "";
}

int RunAll(const fs::path& suite) {
  GetEntry<TdmImporter>(TDM_INTERFACE_IMPORTER, "onnx");
  std::vector<fs::path> folders(fs::directory_iterator(suite), {});
  std::ranges::sort(folders);
  std::map<std::string, int> counts;
  int faults = 0;
  for (const fs::path& folder : folders) {
    const onnx::ModelProto model = ReadModelFile(folder / "model.onnx");
    std::string fault;
    std::string outcome = "passed";
    try {
      fault = RunCase(folder, model.graph());
      if (!fault.empty()) outcome = "gave a wrong answer";
    } catch (const Error& error) {
      const std::string message = error.what();
      if (!IsSupported(model.graph())) {
        outcome = "were refused for an op or a type";
      } else if (message.find("the attribute 'seed'") != std::string::npos) {
        outcome = "were refused for Dropout's seed, by which they expect NumPy's random numbers";
      } else {
        outcome = "were refused, though supported";
        fault = message;
      }
    }
    ++counts[outcome];
    if (fault.empty()) continue;
    std::cout << folder.filename().string() << ": " << fault << std::endl;
    ++faults;
  }
  std::cout << "Of " << folders.size() << " cases,\n";
  for (const auto& [outcome, count] : counts) std::cout << "  " << count << " " << outcome << "\n";
  return faults == 0 && !folders.empty() ? 0 : 1;
}

}  // namespace
}  // namespace tandem::importers::onnx_import

int main(int argc, char** argv) {
  if (argc == 2 && std::filesystem::is_directory(argv[1])) return tandem::importers::onnx_import::RunAll(argv[1]);
  std::cerr << "Usage: node_tests FOLDER, which is onnx/backend/test/data/node in the Python package\n";
  return 2;
}
