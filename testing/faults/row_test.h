// Checks a row of the table from the command line.
#ifndef TESTING_FAULTS_ROW_TEST_H_
#define TESTING_FAULTS_ROW_TEST_H_

#include <string>

#include "testing/cli/shell.h"
#include "testing/faults/rows.h"

namespace tandem::faults {

class RowTest : public cli::ShellTest {
 protected:
  // Gives the JSON results, or those of an error.
  Attrs Check(const Row& row, bool sound, const std::string& flags) {
    output_ = Shell(Str("tandem check ", row.setting, " $FAULTS --pass faults.", row.pass,
                        ":sound=", sound ? "true" : "false", " --json result.json ", flags))
                  .output;
    return Json("result.json").AsDict();
  }

  std::string output_;
};

}  // namespace tandem::faults

#endif  // TESTING_FAULTS_ROW_TEST_H_
