// The files in which workers hand over their outcomes and tensors.
#ifndef CHECK_LAUNCH_RECORDS_H_
#define CHECK_LAUNCH_RECORDS_H_

#include <optional>
#include <string>
#include <vector>

#include "check/messages/job.h"
#include "check/model/shard.h"
#include "io/file.h"

namespace tandem::harness {

// In the record of an exported situation, the names of the feeds start with this, and the other shards are variables.
inline constexpr const char* kExportedFeed = "the feed ";

struct Record {
  Outcome outcome;
  std::vector<Shard> shards = {};
};

// Returns the number of bytes that it takes.
size_t AppendRecord(const std::string& path, const Record& record);

class RecordReader {
 public:
  explicit RecordReader(const std::string& path, size_t position = 0) : path_(path), file_(path), position_(position) {}
  // Throws at the end of the file. The tensors are mapped, not copied.
  Record Next();
  // Gives nothing at the end of the file, and if the record is still being written.
  std::optional<Record> NextIfWhole();
  size_t position() const { return position_; }

 private:
  std::string path_;
  io::FileBytes file_;
  size_t position_;
};

}  // namespace tandem::harness

#endif  // CHECK_LAUNCH_RECORDS_H_
