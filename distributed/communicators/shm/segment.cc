#include "distributed/communicators/shm/segment.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <map>
#include <mutex>
#include <vector>

#include "tandem/error.h"

namespace tandem::communicators::shm {
namespace {

// A rank's line in the roster, a file in the rendezvous folder: where others can open the segment while it lives.
struct RosterEntry {
  int32_t process = 0;
  int32_t descriptor = 0;
  uint64_t device = 0;
  uint64_t inode = 0;
};

void RequireCall(bool succeeded, const char* action, const std::string& subject = "") {
  if (!succeeded) Fail(Code::kUnavailable, "the shm communicator cannot ", action, subject, ": ", std::strerror(errno));
}

struct stat StatusOf(const File& file) {
  struct stat status{};
  RequireCall(fstat(file.get(), &status) == 0, "inspect a file");
  return status;
}

// Such locks belong to an open file, not to a process, so they tell apart ranks that are threads.
struct flock LockOnByte(int index) {
  struct flock lock{};
  lock.l_type = F_WRLCK;
  lock.l_start = index;
  lock.l_len = 1;
  return lock;
}

void LockByte(const File& file, int index) {
  struct flock lock = LockOnByte(index);
  while (fcntl(file.get(), F_OFD_SETLKW, &lock) != 0) RequireCall(errno == EINTR, "lock a file");
}

// None if the rank has gone. Its numbers may name another file by now, which must not be opened.
File OpenSegmentOf(const RosterEntry& entry) {
  const File path(open(Str("/proc/", entry.process, "/fd/", entry.descriptor).c_str(), O_PATH | O_CLOEXEC));
  if (!path) {
    RequireCall(errno == ENOENT || errno == EACCES || errno == ESRCH, "reach another rank's memory");
    return File();
  }
  const struct stat status = StatusOf(path);
  if (status.st_dev != entry.device || status.st_ino != entry.inode) return File();
  File file(open(Str("/proc/self/fd/", path.get()).c_str(), O_RDWR | O_CLOEXEC));
  RequireCall(static_cast<bool>(file), "open another rank's memory");
  return file;
}

// Ranks that are threads of one process share a mapping, so that ThreadSanitizer can follow them.
std::shared_ptr<char> Map(const File& file, size_t bytes) {
  static std::mutex mutex;
  static auto& mappings = *new std::map<ino_t, std::weak_ptr<char>>;
  const std::lock_guard lock(mutex);
  std::erase_if(mappings, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<char>& known = mappings[StatusOf(file).st_ino];
  if (std::shared_ptr<char> mapping = known.lock()) return mapping;
  void* address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  RequireCall(address != MAP_FAILED, "map its memory");
  std::shared_ptr<char> mapping(static_cast<char*>(address), [bytes](char* start) { munmap(start, bytes); });
  known = mapping;
  return mapping;
}

}  // namespace

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

Segment::Segment(const std::string& rendezvous, int rank, int world_size) : rank_(rank), world_size_(world_size) {
  Require(world_size >= 1 && world_size <= kMaxRanks, "the shm communicator takes 1 to ", kMaxRanks, " ranks, not ",
          world_size);
  Require(rank >= 0 && rank < world_size, "rank ", rank, " is not one of ", world_size, " ranks");
  if (world_size == 1) {
    Attach(File());
    return;
  }
  Require(!rendezvous.empty(), world_size, " ranks need a rendezvous folder; give them all the same empty one");
  int generation = 0;
  while (!Join(Str(rendezvous, "/shm-", generation))) ++generation;
}

Segment::~Segment() { seat(rank_).presence = Presence::kClosed; }

// Whoever comes first makes the segment, as any rank may be late, or never communicate at all.
bool Segment::Join(const std::string& roster_path) {
  const File file(open(roster_path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  RequireCall(static_cast<bool>(file), "use the rendezvous file ", roster_path);
  LockByte(file, 0);
  std::vector<RosterEntry> roster(world_size_);
  const auto bytes = static_cast<ssize_t>(roster.size() * sizeof(RosterEntry));
  const int64_t size = StatusOf(file).st_size;
  Require(size == 0 || size == bytes, "rank ", rank_, " has a world of ", world_size_, " ranks, but another in ",
          roster_path, " has ", size / sizeof(RosterEntry), "; give each job a rendezvous folder of its own");
  RequireCall(pread(file.get(), roster.data(), bytes, 0) == size, "read ", roster_path);
  if (roster[rank_].process != 0) return false;

  File shared;
  RankSet gone;
  for (int rank = 0; rank < world_size_ && !shared; ++rank) {
    if (roster[rank].process == 0) continue;
    shared = OpenSegmentOf(roster[rank]);
    gone[rank] = !shared;
  }
  const bool is_new = !shared;
  Attach(std::move(shared));
  for (int rank = 0; rank < world_size_ && is_new; ++rank) {
    if (gone[rank]) seat(rank).presence = Presence::kClosed;
  }
  const struct stat status = StatusOf(file_);
  roster[rank_] = {getpid(), file_.get(), status.st_dev, status.st_ino};
  RequireCall(pwrite(file.get(), roster.data(), bytes, 0) == bytes, "write ", roster_path);
  return true;
}

void Segment::Attach(File file) {
  const size_t ranks = world_size_;
  const size_t links_at = sizeof(Failure) + ranks * sizeof(Seat);
  const size_t slots_at = ((links_at + ranks * ranks * sizeof(Link)) / slot_bytes() + 1) * slot_bytes();
  const size_t bytes = slots_at + ranks * kSlotsPerRank * slot_bytes();
  if (!file) {
    file = File(memfd_create("tandem-shm", MFD_CLOEXEC));
    RequireCall(file && ftruncate(file.get(), static_cast<off_t>(bytes)) == 0, "make its memory");
  }
  file_ = std::move(file);
  mapping_ = Map(file_, bytes);
  failure_ = reinterpret_cast<Failure*>(mapping_.get());
  seats_ = reinterpret_cast<Seat*>(mapping_.get() + sizeof(Failure));
  links_ = reinterpret_cast<Link*>(mapping_.get() + links_at);
  slots_ = mapping_.get() + slots_at;
  // The kernel drops this lock when the process ends, which is how the others learn of its death.
  LockByte(file_, rank_);
  seat(rank_).presence = Presence::kJoined;
}

Presence Segment::Probe(int rank) const {
  const std::atomic<Presence>& presence = seat(rank).presence;
  if (const Presence shown = presence; shown != Presence::kJoined || rank == rank_) return shown;
  struct flock lock = LockOnByte(rank);
  const bool is_held = fcntl(file_.get(), F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
  if (is_held) return Presence::kJoined;
  return presence == Presence::kClosed ? Presence::kClosed : Presence::kDied;
}

}  // namespace tandem::communicators::shm
