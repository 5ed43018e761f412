#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "testing/support/ir_test.h"

namespace tandem {
namespace {

using testing::ElementsAre;

Module AfterDce(const std::string& text) { return AfterPass("dce", text, 2); }

TEST(DceTest, RemovesChainsFromBothPrograms) {
  const Module module = AfterDce(R"(
    variable "w" : f32[]
    startup {
      %used = constant() {value = dense<f32[]>[1.0]}
      %dead = neg(%used)
      assign "w" %used
    }
    main {
      %x = input "x" : f32[]
      %w = read "w"
      %a = exp(%w)
      %b = add(%a, %a)
      %y = neg(%x)
      output "y" %y
    })");
  EXPECT_THAT(OpNames(module.startup()), ElementsAre("constant", "assign"));
  EXPECT_THAT(OpNames(module.main()), ElementsAre("input", "neg", "output"));
}

TEST(DceTest, KeepsInputsAndCommunication) {
  const Module module = AfterDce(R"(
    main {
      %unused = input "unused" : f32[]
      %x = input "x" : f32[]
      %a = exp(%x)
      %r = all_reduce(%a)
      %m = recv() {peer = 1, out_shape = []}
      barrier()
    })");
  EXPECT_THAT(OpNames(module.main()), ElementsAre("input", "input", "exp", "all_reduce", "recv", "barrier"));
}

TEST(DceTest, KeepsAnOpOfWhichOneResultIsUsed) {
  const Module module = AfterDce(R"(
    main {
      %x = input "x" : f32[2]
      %a, %b = split(%x) {axis = 0, sizes = [1, 1]}
      output "b" %b
    })");
  EXPECT_THAT(OpNames(module.main()), ElementsAre("input", "split", "output"));
}

}  // namespace
}  // namespace tandem
