// Carries lines of text between two processes that share nothing but a folder.
#ifndef CHECK_LAUNCH_FOLDER_CHANNEL_H_
#define CHECK_LAUNCH_FOLDER_CHANNEL_H_

#include <fcntl.h>
#include <unistd.h>

#include <fstream>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "check/launch/process.h"

namespace tandem::harness {

// Each side appends to one file and reads the other. Files are opened for each use, as that is when a network file
// system brings them up to date.
class FolderChannel {
 public:
  // A message is a word and the rest of its line.
  using Message = std::pair<std::string, std::string>;

  // Each side is to Beat this often, and takes the other for lost after that long.
  static constexpr double kBeatSeconds = 0.5;
  static constexpr double kLostSeconds = 15;

  FolderChannel(std::string incoming, std::string outgoing)
      : incoming_(std::move(incoming)), outgoing_(std::move(outgoing)) {}

  // Any thread may call these two. A failure shows as silence on the other side.
  void Send(const std::string& word, const std::string& rest = "") { Append(word + " " + rest + "\n"); }
  void Beat() { Append("\n"); }

  std::vector<Message> Receive() {
    std::vector<Message> messages;
    std::ifstream file(incoming_);
    file.seekg(position_);
    for (std::string line; std::getline(file, line) && !file.eof();) {
      position_ += std::ssize(line) + 1;
      last_heard_ = Now();
      const size_t space = line.find(' ');
      if (space != std::string::npos) messages.emplace_back(line.substr(0, space), line.substr(space + 1));
    }
    last_read_ = Now();
    return messages;
  }

  // Whether the other side had been silent for too long at the last Receive.
  bool is_silent() const { return last_read_ > last_heard_ + kLostSeconds; }
  bool has_files() const { return std::ifstream(incoming_).is_open(); }
  void RemoveFiles() const {
    unlink(incoming_.c_str());
    unlink(outgoing_.c_str());
  }

 private:
  void Append(const std::string& text) {
    const std::lock_guard lock(mutex_);
    const int descriptor = open(outgoing_.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC | O_NOFOLLOW);
    if (descriptor < 0) return;
    std::ignore = write(descriptor, text.data(), text.size());
    close(descriptor);
  }

  std::string incoming_;
  std::string outgoing_;
  std::mutex mutex_;
  std::streamoff position_ = 0;
  double last_heard_ = Now();
  double last_read_ = last_heard_;
};

}  // namespace tandem::harness

#endif  // CHECK_LAUNCH_FOLDER_CHANNEL_H_
