// With this library in LD_PRELOAD, a process sees what it would on another host of a cluster. These variables say what:
//
//   FAKE_BOOT_ID        The kernel's boot id. The host's name stays the same.
//   FAKE_UPTIME_DAYS    How many days more the monotonic clock has counted.
//   FAKE_PID_NAMESPACE  The name of the process's PID namespace, as in a container.
//   FAKE_CONTAINER_PID  If it is set, all processes have the same id, as those of like containers do.
//   FAKE_NFS            An absolute path. Under it, a file that was once missing stays missing until the process opens
//                       its folder, or makes the file itself. NFS remembers such a miss for up to a minute.
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <mutex>
#include <set>
#include <string>
#include <string_view>

// The C library's own function of this name.
#define REAL(function) reinterpret_cast<decltype(&(function))>(dlsym(RTLD_NEXT, #function))

namespace {

// It is above the kernel's largest process id, so a signal that is sent to it reaches nobody.
constexpr pid_t kContainerPid = 1 << 23;

// The paths that the fake NFS client remembers as missing.
struct Misses {
  std::mutex mutex;
  std::set<std::string> paths;
};

Misses& TheMisses() {
  static auto* misses = new Misses;
  return *misses;
}

// Calls `look_up`, which gives `failure` if it fails, unless the path is remembered as missing.
template <class Result, class LookUp>
Result ThroughCache(const char* path, bool creates, Result failure, const LookUp& look_up) {
  const char* mount = std::getenv("FAKE_NFS");
  if (mount == nullptr || !std::string_view(path).starts_with(mount)) return look_up();
  Misses& misses = TheMisses();
  const std::lock_guard lock(misses.mutex);
  if (creates) misses.paths.erase(path);
  if (misses.paths.contains(path)) {
    errno = ENOENT;
    return failure;
  }
  const Result result = look_up();
  if (result == failure && errno == ENOENT) misses.paths.insert(path);
  return result;
}

DIR* ForgetMissesIn(DIR* folder) {
  char name[PATH_MAX];
  if (folder == nullptr || realpath(("/proc/self/fd/" + std::to_string(dirfd(folder))).c_str(), name) == nullptr) {
    return folder;
  }
  const std::lock_guard lock(TheMisses().mutex);
  std::erase_if(TheMisses().paths, [&](const std::string& path) { return path.substr(0, path.rfind('/')) == name; });
  return folder;
}

FILE* OpenStream(const char* path, const char* mode) {
  const char* boot_id = std::getenv("FAKE_BOOT_ID");
  if (boot_id != nullptr && std::string_view(path) == "/proc/sys/kernel/random/boot_id") {
    const int file = memfd_create("boot_id", MFD_CLOEXEC);
    return pwrite(file, boot_id, std::strlen(boot_id), 0) < 0 ? nullptr : fdopen(file, mode);
  }
  return ThroughCache<FILE*>(path, mode[0] != 'r', nullptr, [&] { return REAL(fopen64)(path, mode); });
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, bugprone-reserved-identifier)

FILE* fopen(const char* path, const char* mode) { return OpenStream(path, mode); }
FILE* fopen64(const char* path, const char* mode) { return OpenStream(path, mode); }

int open(const char* path, int flags, ...) {
  const bool creates = (flags & O_CREAT) != 0;
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = creates || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return ThroughCache(path, creates, -1, [&] { return openat(AT_FDCWD, path, flags, mode); });
}

// Programs that are built for a glibc before 2.33 call this for stat.
int __xstat(int version, const char* path, struct stat* facts) noexcept {
  return ThroughCache(path, false, -1, [&] { return __fxstatat(version, AT_FDCWD, path, facts, 0); });
}

int mkdir(const char* path, mode_t mode) noexcept {
  return ThroughCache(path, true, -1, [&] { return mkdirat(AT_FDCWD, path, mode); });
}

int rename(const char* from, const char* to) noexcept {
  return ThroughCache(to, true, -1, [&] { return renameat(AT_FDCWD, from, AT_FDCWD, to); });
}

DIR* opendir(const char* path) { return ForgetMissesIn(REAL(opendir)(path)); }
DIR* fdopendir(int descriptor) { return ForgetMissesIn(REAL(fdopendir)(descriptor)); }

ssize_t readlink(const char* path, char* target, size_t capacity) noexcept {
  const char* name = std::getenv("FAKE_PID_NAMESPACE");
  if (name == nullptr || std::string_view(path) != "/proc/self/ns/pid") {
    return readlinkat(AT_FDCWD, path, target, capacity);
  }
  return static_cast<ssize_t>(std::string_view(name).copy(target, capacity));
}

pid_t getpid() noexcept {
  return std::getenv("FAKE_CONTAINER_PID") != nullptr ? kContainerPid : static_cast<pid_t>(syscall(SYS_getpid));
}
pid_t getppid() noexcept {
  return std::getenv("FAKE_CONTAINER_PID") != nullptr ? kContainerPid : static_cast<pid_t>(syscall(SYS_getppid));
}

int clock_gettime(clockid_t clock, timespec* time) noexcept {
  constexpr time_t kSecondsInADay = 86400;
  const auto status = static_cast<int>(syscall(SYS_clock_gettime, clock, time));
  const char* days = std::getenv("FAKE_UPTIME_DAYS");
  if (status == 0 && clock == CLOCK_MONOTONIC && days != nullptr) time->tv_sec += std::atoi(days) * kSecondsInADay;
  return status;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name, bugprone-reserved-identifier)
