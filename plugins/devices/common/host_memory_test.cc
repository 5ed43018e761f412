#include "plugins/devices/common/host_memory.h"

#include <gtest/gtest.h>
#include <sys/resource.h>

#include <cstdint>
#include <filesystem>
#include <fstream>

namespace tandem::devices {
namespace {

class ControlGroupTest : public ::testing::Test {
 protected:
  void Write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories((root_ / path).parent_path());
    std::ofstream(root_ / path) << text;
  }
  size_t Limit() const { return ControlGroupLimit(root_ / "membership", root_); }
  void TearDown() override { std::filesystem::remove_all(root_); }

  std::filesystem::path root_ = std::filesystem::path(::testing::TempDir()) / "control_groups";
};

TEST_F(ControlGroupTest, NoFilesMeanNoLimit) { EXPECT_EQ(Limit(), SIZE_MAX); }

TEST_F(ControlGroupTest, Version2TakesTheTightestAncestor) {
  Write("membership", "0::/jobs/a:b/step\n");
  Write("jobs/a:b/step/memory.max", "max\n");
  Write("jobs/a:b/memory.max", "1000\n");
  Write("jobs/memory.max", "2000\n");
  EXPECT_EQ(Limit(), 1000);
}

TEST_F(ControlGroupTest, Version1ReadsOnlyTheMemoryController) {
  Write("membership", "5:cpu:/other\n4:blkio,memory:/job\n0::/\n");
  Write("memory/other/memory.limit_in_bytes", "10\n");
  Write("memory/job/memory.limit_in_bytes", "3000\n");
  EXPECT_EQ(Limit(), 3000);
}

TEST_F(ControlGroupTest, AContainerSeesItsGroupAsTheRoot) {
  Write("membership", "0::/not/mounted\n");
  Write("memory.max", "4000\n");
  EXPECT_EQ(Limit(), 4000);
}

TEST(HostMemoryTest, AddressSpaceLimitCapsIt) {
  const size_t cap = HostMemoryBytes() / 2;
  rlimit original{};
  ASSERT_EQ(getrlimit(RLIMIT_AS, &original), 0);
  const rlimit lowered{cap, original.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_AS, &lowered), 0);
  const size_t capped = HostMemoryBytes();
  ASSERT_EQ(setrlimit(RLIMIT_AS, &original), 0);
  EXPECT_EQ(capped, cap);
}

TEST(HostMemoryTest, LargeBlockStartsOnAHugePage) {
  constexpr size_t kBytes = (3 << 20) + 1;
  void* block = AllocateHostMemory(kBytes);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(block) % (2 << 20), 0);
  FreeHostMemory(block, kBytes);
}

}  // namespace
}  // namespace tandem::devices
