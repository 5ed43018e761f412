#include "check/launch/step_log.h"

#include <filesystem>

namespace tandem::harness {
namespace {

// The record that takes a file past this size is its last.
constexpr size_t kFileBytes = 1 << 16;

}  // namespace

void StepLog::Append(const Record& record) {
  position_ += AppendRecord(path(), record);
  if (position_ <= kFileBytes) return;
  ++file_number_;
  position_ = 0;
}

std::optional<Record> StepLog::Take() {
  std::optional<Record> record = reader_ ? reader_->NextIfWhole() : std::nullopt;
  if (!record) {
    // NFS remembers for up to a minute that a file was missing, unless its folder is opened again.
    std::error_code absent;
    const std::filesystem::directory_iterator reopened(std::filesystem::path(stem_).parent_path(), absent);
    // The file may have grown since it was mapped.
    if (!std::filesystem::exists(path())) return std::nullopt;
    record = reader_.emplace(path(), position_).NextIfWhole();
  }
  position_ = reader_.value().position();
  if (position_ > kFileBytes) {
    reader_.reset();
    std::filesystem::remove(path());
    ++file_number_;
    position_ = 0;
  }
  return record;
}

}  // namespace tandem::harness
