// How the launcher and its workers talk: files of records. The format is private, and lives as long as a job.
#ifndef TESTING_HARNESS_RECORDS_H_
#define TESTING_HARNESS_RECORDS_H_

#include <optional>
#include <string>
#include <vector>

#include "io/file.h"
#include "tandem/attr.h"

namespace tandem::harness {

// What one rank holds of a tensor.
struct Shard {
  std::string name;
  Tensor tensor;
  Shape global_shape;
  Shape offsets;
  // If not empty, the whole is reshaped to this once it is assembled.
  Shape stored_shape = {};
};

struct Record {
  Attrs fields;
  std::vector<Shard> shards = {};
};

void AppendRecord(const std::string& path, const Record& record);

class RecordReader {
 public:
  explicit RecordReader(const std::string& path) : file_(path) {}
  // Nothing at the end of the file. Tensors are not copied.
  std::optional<Record> Next();

 private:
  io::FileBytes file_;
  size_t position_ = 0;
};

// The first record of a file.
Record ReadRecord(const std::string& path);

// Whole tensors by name, from each rank's shards. Where ranks hold different copies of a part, the first rank's goes
// into the whole, and each other is added as "NAME@rankR", so that none is lost.
Attrs Assemble(const std::vector<std::vector<Shard>>& by_rank);

}  // namespace tandem::harness

#endif  // TESTING_HARNESS_RECORDS_H_
