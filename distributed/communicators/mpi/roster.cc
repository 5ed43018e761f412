#include "distributed/communicators/mpi/roster.h"

#include <dirent.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>

namespace tandem::communicators::mpi {
namespace {

void RequireCall(bool succeeded, const std::string& path) {
  if (!succeeded) Fail(Code::kUnavailable, "the mpi communicator cannot write ", path, ": ", std::strerror(errno));
}

std::string RestAfterLine(std::ifstream& file) {
  std::string text;
  std::getline(file, text);
  std::getline(file, text, '\0');
  return text;
}

// Whether the peer has done its part of the message that is under way, or is at it.
bool IsServed(const std::vector<Notice>& notices, int self, const Progress& own) {
  return std::ranges::any_of(notices[own.peer].progress, [&](const Progress& theirs) {
    return theirs.peer == self && theirs.sends != own.sends &&
           (theirs.messages_done > own.messages_done ||
            (theirs.messages_done == own.messages_done && theirs.fingerprint == own.fingerprint));
  });
}

}  // namespace

Roster::Roster(const std::string& folder, int rank) : folder_(folder), rank_(rank) {
  int generation = 0;
  do {
    stem_ = Str(folder, "/mpi-", generation++, "-");
  } while (access(Str(stem_, rank).c_str(), F_OK) == 0);
}

std::string Roster::Draft(const std::string& text) const {
  std::string path = Str(stem_, rank_, ".draft");
  std::ofstream file(path);
  file << text;
  file.close();
  RequireCall(!file.fail(), path);
  return path;
}

void Roster::Show(const Notice& notice) const {
  std::string text = Str(static_cast<int>(notice.presence), " ", notice.address.world, " ", notice.address.process, " ",
                         notice.address.first_tag, " ", notice.progress.size());
  for (const Progress& progress : notice.progress) {
    text += Str(" ", progress.peer, " ", progress.sends, " ", progress.messages_done, " ",
                progress.fingerprint.has_value(), " ", progress.fingerprint.value_or(0));
  }
  const std::string path = Str(stem_, rank_);
  RequireCall(std::rename(Draft(text + "\n" + notice.activity).c_str(), path.c_str()) == 0, path);
}

// A network file system checks its memory of a folder when the folder is opened.
void Roster::Refresh() const {
  if (DIR* folder = opendir(folder_.c_str())) closedir(folder);
}

Notice Roster::Read(int rank) const {
  std::ifstream file(Str(stem_, rank));
  Notice notice;
  int presence = 0;
  size_t count = 0;
  file >> presence >> notice.address.world >> notice.address.process >> notice.address.first_tag >> count;
  while (file && notice.progress.size() < count) {
    Progress& progress = notice.progress.emplace_back();
    bool is_under_way = false;
    uint64_t fingerprint = 0;
    file >> progress.peer >> progress.sends >> progress.messages_done >> is_under_way >> fingerprint;
    if (is_under_way) progress.fingerprint = fingerprint;
  }
  if (!file) return {};
  notice.presence = static_cast<Presence>(presence);
  notice.activity = RestAfterLine(file);
  return notice;
}

Error Roster::ShareFailure(const Error& error) const {
  const std::string draft = Draft(Str(static_cast<int>(error.code()), "\n", error.what()));
  // Unlike renaming, this leaves an earlier failure in place.
  std::ignore = link(draft.c_str(), (stem_ + "failure").c_str());
  unlink(draft.c_str());
  return ReadFailure().value_or(error);
}

std::optional<Error> Roster::ReadFailure() const {
  std::ifstream file(stem_ + "failure");
  int code = 0;
  if (!(file >> code)) return std::nullopt;
  return Error(static_cast<Code>(code), RestAfterLine(file));
}

int FindDeserter(const std::vector<Notice>& notices, int self) {
  for (const Progress& own : notices[self].progress) {
    if (own.fingerprint && notices[own.peer].presence == Presence::kClosed && !IsServed(notices, self, own)) {
      return own.peer;
    }
  }
  return -1;
}

// The first of these ranks to get beyond its notice would need a part that another's notice shows.
bool IsDeadlocked(const std::vector<Notice>& notices, int self) {
  std::vector<int> ranks = {self};
  std::vector<bool> reached(notices.size());
  reached[self] = true;
  for (size_t i = 0; i < ranks.size(); ++i) {
    const int rank = ranks[i];
    if (notices[rank].activity.empty()) return false;
    for (const Progress& own : notices[rank].progress) {
      if (!own.fingerprint) continue;
      if (IsServed(notices, rank, own)) return false;
      if (!reached[own.peer]) ranks.push_back(own.peer);
      reached[own.peer] = true;
    }
  }
  return true;
}

std::vector<RankState> StatesOf(const std::vector<Notice>& notices) {
  std::vector<RankState> states;
  states.reserve(notices.size());
  for (const Notice& notice : notices) {
    std::vector<int> awaited;
    for (const Progress& own : notice.progress) {
      if (own.fingerprint && (awaited.empty() || awaited.back() != own.peer)) awaited.push_back(own.peer);
    }
    states.push_back({notice.presence, awaited, notice.activity});
  }
  return states;
}

}  // namespace tandem::communicators::mpi
