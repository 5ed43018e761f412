#include "tandem/embed.h"
#include "tandem/importer.h"
#include "tandem/plugin.h"
#include "testing/support/matchers.h"

namespace tandem {
namespace {

auto Loading(const std::string& file) {
  return [file] { LoadPlugin("core/tests/" + file); };
}

bool StageIsRegistered() { return FindEntry<TdmStage>(TDM_INTERFACE_STAGE, "test.from_c") != nullptr; }

// One test, since a plugin that has loaded stays.
TEST(Loader, RefusesFaultyPluginsWholeAndThenLoadsASoundOne) {
  EXPECT_THAT(Loading("absent.so"), FailsWith(Code::kNotFound, "absent.so", "No such file"));
  EXPECT_THAT(Loading(""), FailsWith(Code::kInvalidArgument, "not a file"));
  EXPECT_THAT(Loading("faulty_plugin.c"), FailsWith(Code::kInvalidArgument, "faulty_plugin.c", "not a shared object"));
  EXPECT_THAT(Loading("not_a_plugin.so"), FailsWith(Code::kInvalidArgument, "not a Tandem plugin", "TANDEM_PLUGIN"));
  EXPECT_THAT(Loading("wrong_abi.so"), FailsWith(Code::kFailedPrecondition, "ABI version 99", "version 1", "rebuild"));
  EXPECT_THAT(Loading("fails_init.so"), FailsWith(Code::kUnavailable, "fails_init.so", "init failed", "no licence"));
  EXPECT_THAT(Loading("taken_name.so"), FailsWith(Code::kAlreadyExists, "taken_name.so", "'test.late'", "test_ops.so"));
  EXPECT_THAT(Loading("short_struct.so"), FailsWith(Code::kInvalidArgument, "'test.short'", "TDM_END_OF"));
  EXPECT_FALSE(StageIsRegistered());

  Loading("sound.so")();
  Loading("../tests/sound.so")();
  EXPECT_TRUE(StageIsRegistered());
  EXPECT_EQ(ListEntries().back().file, "core/tests/sound.so");
}

TEST(OnDemandPlugins, LoadWhenTheirNameIsLookedUp) {
  EXPECT_TRUE(ListOnDemandPlugins().has("lazy"));
  EXPECT_EQ(FindEntry<TdmOpDefinition>(TDM_INTERFACE_OP, "lazy"), nullptr);
  for (const EntryInfo& entry : ListEntries()) EXPECT_NE(entry.name, "lazy");
  const Module module;
  Import("some.folder/model.lazy", {{"size", 3}}, module);
  EXPECT_EQ(module.get<std::string>("source"), "some.folder/model.lazy 3");
}

TEST(OnDemandPlugins, AnImporterOfFilesIsChosenByNameAndRefusesBytes) {
  const Module module;
  Import("lazy", "model.other", {{"size", 3}}, module);
  EXPECT_EQ(module.get<std::string>("source"), "model.other 3");
  Import("test.first_release", "model.old", {}, module);
  EXPECT_EQ(module.get<std::string>("source"), "model.old");
  for (const char* name : {"lazy", "test.first_release"}) {
    EXPECT_THAT([&] { ImportBytes(name, "data", "my model", {}, module); },
                FailsWith(Code::kUnimplemented, "my model", name, "reads only files"));
  }
  EXPECT_THAT([&] { Import("lasy", "model.lazy", {}, module); }, FailsWith(Code::kNotFound, "'lasy'", "lazy"));
}

TEST(OnDemandPlugins, OneThatDoesNotLoadIsUnavailable) {
  EXPECT_EQ(FindEntry<TdmImporter>(TDM_INTERFACE_IMPORTER, "broken"), nullptr);
  EXPECT_THAT([] { Import("model.broken", {}, Module()); },
              FailsWith(Code::kUnavailable, "'broken'", "its init failed"));
}

}  // namespace
}  // namespace tandem
