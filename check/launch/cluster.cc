// A follower makes a FolderChannel of two files, NAME.orders and NAME.news, and these messages pass through it:
//
//   orders                        news
//   welcome                       gpus LIST, uuids LIST, machine ID, cores LIST, and last host NAME
//   start NUMBER                  started NUMBER: what follows is about the new worker
//   job FOLDER, dismiss, kill     phase BASE64, output LINE, done, exited STATUS
//   exit STATUS                   lost REASON
#include "check/launch/cluster.h"

#include <unistd.h>

#include <condition_variable>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "check/launch/folder_channel.h"
#include "check/launch/placement.h"
#include "check/messages/wire.h"
#include "check/model/options.h"

namespace tandem::harness {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kNews = ".news";
constexpr const char* kOrders = ".orders";
constexpr const char* kMeetingAdvice =
    "; all ranks must be started with the same command and see one folder (see --shared-folder and --timeout)";

std::string ChannelPrefix(const Engine& engine) { return Str(".tandem-", engine.job, "-"); }

std::string AllowedCores() {
  std::ifstream status("/proc/self/status");
  std::string line;
  while (std::getline(status, line) && !line.starts_with("Cpus_allowed_list")) continue;
  return line.substr(line.find('\t') + 1);
}

// Ranks share memory through /proc, so containers with their own process numbers count as other hosts.
Site OwnSite(const LaunchOptions& options) {
  char name[256] = "";
  gethostname(name, sizeof name - 1);
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code ignored;
  return {Str(name, " ", boot, " ", fs::read_symlink("/proc/self/ns/pid", ignored).string()),
          options.visible_gpus.value_or(""), boot, AllowedCores(), VisibleGpuUuids(options)};
}

std::string HostName(const Site& site) { return site.host.substr(0, site.host.find(' ')); }

// The leader's connection to a follower.
struct Contact {
  explicit Contact(const std::string& name) : channel(Str(name, kNews), name + kOrders) {}

  FolderChannel channel;
  Site site;
  int workers_started = 0;
  std::string loss;
};

class RemoteWorker final : public WatchedWorker {
 public:
  RemoteWorker(Contact& contact, std::string shared_folder)
      : contact_(contact), shared_folder_(std::move(shared_folder)), number_(Str(++contact.workers_started)) {
    contact_.channel.Send("start", number_);
  }
  ~RemoteWorker() override { contact_.channel.Send("kill"); }

  void Dismiss() override { contact_.channel.Send("dismiss"); }

  bool Update(const LineHandler& on_output) override {
    bool moved_on = false;
    for (const auto& [word, rest] : contact_.channel.Receive()) {
      if (word == "lost") contact_.loss = rest;
      if (word == "started") has_started_ = rest == number_;
      if (!has_started_) continue;
      if (std::string bytes; word == "phase" && absl::Base64Unescape(rest, &bytes)) phase_ = Parse<Phase>(bytes);
      if (word == "done") busy_ = false;
      if (word == "exited") exit_status_ = std::stoi(rest);
      if (word == "output") {
        NoteOutput(rest);
        on_output(rest);
      }
      moved_on |= word != "output";
    }
    if (contact_.loss.empty() && contact_.channel.is_silent()) {
      contact_.loss = Str("it has been silent for ", FolderChannel::kLostSeconds, " s");
    }
    if (!contact_.loss.empty() && !exit_status_) loss_ = Str("on ", HostName(contact_.site), ", ", contact_.loss);
    return moved_on;
  }

 private:
  // Hosts may mount the shared folder in different places.
  void Send(const JobFiles& files) override {
    contact_.channel.Send("job", fs::path(files.folder).lexically_relative(shared_folder_));
  }

  Contact& contact_;
  std::string shared_folder_;
  std::string number_;
  bool has_started_ = false;
};

class Leader final : public Cluster {
 public:
  Leader(Engine engine, std::string shared_folder)
      : engine_(std::move(engine)),
        shared_folder_(std::move(shared_folder)),
        contacts_(engine_.size),
        heartbeat_([this](const std::stop_token& stop) { BeatUntil(stop); }) {}

  const std::string& shared_folder() const override { return shared_folder_; }
  const std::vector<Site>& sites() const override { return sites_; }
  void RequireRoomFor(int ranks) const override {
    Require(ranks <= engine_.size, "the model needs ", ranks, " ranks, but ", engine_.name, " started ", engine_.size);
  }
  std::unique_ptr<WatchedWorker> StartWorker(int rank) override {
    return std::make_unique<RemoteWorker>(*contacts_[rank], shared_folder_);
  }

  // An earlier job that was killed may have left files of the same names. They never answer the welcome.
  void Meet(const Site& own, double timeout, const Context& context) {
    const double start = Now();
    for (std::vector<int> missing; !(missing = WelcomeCallers()).empty();) {
      if (Now() > start + timeout) {
        Fail(Code::kDeadlineExceeded, "of the ", engine_.size, " ranks that ", engine_.name, " announced, ", missing,
             " did not come to ", shared_folder_, " within ", timeout, " s", kMeetingAdvice);
      }
      WaitForNews({}, true, start);
      context.throw_if_cancelled();
    }
    sites_ = {own};
    for (int rank = 1; rank < engine_.size; ++rank) sites_.push_back(contacts_[rank]->site);
  }

  // An engine ends all ranks as soon as one exits badly, so the followers get a moment to remove their files.
  void Dismiss(int status, double patience_seconds) {
    for (Contact* contact : contacts_) {
      if (contact != nullptr) contact->channel.Send("exit", Str(status));
    }
    const double start = Now();
    for (Contact* contact : contacts_) {
      if (contact == nullptr || !contact->loss.empty()) continue;
      while (contact->channel.has_files() && Now() < start + patience_seconds) WaitForNews({}, true, start);
    }
    for (auto& [name, caller] : callers_) {
      const bool may_be_slow = status == 0 && !caller.site.host.empty() && caller.loss.empty();
      if (!may_be_slow) caller.channel.RemoveFiles();
    }
  }

 private:
  // Returns the ranks that have not answered yet.
  std::vector<int> WelcomeCallers() {
    const std::string prefix = ChannelPrefix(engine_);
    const std::lock_guard lock(mutex_);
    for (const fs::directory_entry& entry : fs::directory_iterator(shared_folder_)) {
      const std::string file = entry.path().filename();
      if (!file.starts_with(prefix) || !file.ends_with(kNews)) continue;
      const auto rank = static_cast<int>(std::strtol(file.c_str() + prefix.size(), nullptr, 10));
      if (rank < 1 || rank >= engine_.size) continue;
      const auto [place, is_new] = callers_.try_emplace(file, fs::path(entry.path()).replace_extension());
      Contact& caller = place->second;
      const std::vector<FolderChannel::Message> messages = caller.channel.Receive();
      // Whatever comes before the welcome was for another leader.
      if (is_new) {
        caller.channel.Send("welcome");
        continue;
      }
      for (const auto& [word, rest] : messages) {
        if (word == "gpus") caller.site.visible_gpus = rest;
        if (word == "uuids")
          caller.site.gpu_uuids = std::vector<std::string>(absl::StrSplit(rest, ' ', absl::SkipEmpty()));
        if (word == "machine") caller.site.machine = rest;
        if (word == "cores") caller.site.cores = rest;
        if (word == "host") caller.site.host = rest;
      }
      if (!caller.site.host.empty()) contacts_[rank] = &caller;
    }
    std::vector<int> missing;
    for (int rank = 1; rank < engine_.size; ++rank) {
      if (contacts_[rank] == nullptr) missing.push_back(rank);
    }
    return missing;
  }

  // This runs on a thread of its own, since the leader also computes.
  void BeatUntil(const std::stop_token& stop) {
    std::condition_variable_any never;
    std::unique_lock lock(mutex_);
    while (!stop.stop_requested()) {
      for (auto& [name, caller] : callers_) caller.channel.Beat();
      never.wait_for(lock, stop, std::chrono::duration<double>(FolderChannel::kBeatSeconds), [] { return false; });
    }
  }

  Engine engine_;
  std::string shared_folder_;
  // This guards additions to `callers_`.
  std::mutex mutex_;
  std::map<std::string, Contact> callers_;
  // By rank.
  std::vector<Contact*> contacts_;
  std::vector<Site> sites_;
  std::jthread heartbeat_;
};

// Makes the files of a follower's channel, and returns their name without its ending.
std::string MakeChannelFiles(const Engine& engine, const std::string& shared_folder) {
  std::string orders = Str(shared_folder, "/", ChannelPrefix(engine), engine.rank, "-XXXXXX", kOrders);
  const auto require_made = [&](int descriptor) {
    Require(descriptor >= 0, "rank ", engine.rank, " cannot write in the shared folder ", shared_folder, ": ",
            std::strerror(errno), "; name another with --shared-folder");
    close(descriptor);
  };
  require_made(mkstemps(orders.data(), static_cast<int>(std::strlen(kOrders))));
  std::string name = fs::path(orders).replace_extension();
  require_made(open(Str(name, kNews).c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  return name;
}

class Follower {
 public:
  Follower(const Engine& engine, const LaunchOptions& options, const Context& context, const Site& site,
           std::string shared_folder, const std::string& name)
      : engine_(engine),
        options_(options),
        context_(context),
        site_(site),
        shared_folder_(std::move(shared_folder)),
        channel_(name + kOrders, Str(name, kNews)) {}
  ~Follower() { channel_.RemoveFiles(); }

  int Serve() {
    const double start = Now();
    for (double last_beat = 0;;) {
      WaitForNews(worker_ ? worker_->descriptors() : std::vector<int>(), true, last_news_);
      for (const auto& [word, rest] : channel_.Receive()) {
        if (word == "exit") return std::stoi(rest);
        CarryOut(word, rest);
        last_news_ = Now();
      }
      context_.throw_if_cancelled();
      if (worker_) Report();
      if (Now() > last_beat + FolderChannel::kBeatSeconds) {
        channel_.Beat();
        last_beat = Now();
      }
      if (is_welcome_ && !channel_.has_files()) Fail(Code::kAborted, "rank 0 has ended the job");
      if (is_welcome_ && channel_.is_silent()) {
        Fail(Code::kAborted, "rank ", engine_.rank, " has lost rank 0, which has been silent for ",
             FolderChannel::kLostSeconds, " s");
      }
      if (!is_welcome_ && Now() > start + options_.timeout) {
        Fail(Code::kDeadlineExceeded, "rank 0 did not come to ", shared_folder_, " within ", options_.timeout, " s",
             kMeetingAdvice);
      }
    }
  }

  // The files stay until the leader has had the time to read this.
  void Quit(const std::string& reason) {
    worker_.reset();
    channel_.Send("lost", reason);
    if (is_welcome_ && channel_.has_files()) std::this_thread::sleep_for(std::chrono::milliseconds(200));
  }

 private:
  void CarryOut(const std::string& word, const std::string& rest) {
    if (word == "welcome" && !is_welcome_) {
      is_welcome_ = true;
      channel_.Send("gpus", site_.visible_gpus);
      if (site_.gpu_uuids) channel_.Send("uuids", absl::StrJoin(*site_.gpu_uuids, " "));
      channel_.Send("machine", site_.machine);
      channel_.Send("cores", site_.cores);
      // The leader takes this as the end of the answer.
      channel_.Send("host", site_.host);
    } else if (word == "start") {
      worker_.emplace(context_.workers, options_, engine_.rank);
      channel_.Send("started", rest);
    } else if (word == "kill") {
      worker_.reset();
    } else if (worker_ && word == "job") {
      worker_->Assign({shared_folder_ + "/" + rest});
    } else if (worker_ && word == "dismiss") {
      worker_->Dismiss();
    }
  }

  void Report() {
    const bool was_busy = worker_->busy();
    if (!worker_->Update([&](const std::string& line) { channel_.Send("output", line); })) return;
    channel_.Send("phase", absl::Base64Escape(Serialize(worker_->phase())));
    if (was_busy && !worker_->busy()) channel_.Send("done");
    if (const std::optional<int> status = worker_->exit_status()) {
      channel_.Send("exited", Str(*status));
      worker_.reset();
    }
    if (!worker_ || !worker_->busy()) last_news_ = Now();
  }

  const Engine& engine_;
  const LaunchOptions& options_;
  const Context& context_;
  const Site& site_;
  std::string shared_folder_;
  FolderChannel channel_;
  std::optional<WorkerProcess> worker_;
  bool is_welcome_ = false;
  double last_news_ = Now();
};

}  // namespace

int RunUnderEngine(const Engine& engine, const LaunchOptions& options, const Context& context,
                   const std::function<int(const Context&)>& lead) {
  if (const std::optional<Mesh> mesh = MeshOf(options)) {
    Require(std::ssize(mesh->ranks) >= engine.size, engine.name, " started ", engine.size, " ranks, but the mesh has ",
            mesh->ranks.size(), "; make the two equal");
  }
  std::error_code error;
  const fs::path given = options.shared_folder.empty() ? "." : options.shared_folder;
  fs::create_directories(given, error);
  const std::string folder = fs::canonical(given, error);
  Require(!error && fs::is_directory(folder), "cannot use ", given.string(), " as the shared folder");
  // This comes before the ranks meet, since a GPU's driver can take longer to start than a rank may stay silent.
  const Site site = OwnSite(options);
  if (engine.rank == 0) {
    Leader leader(engine, folder);
    int status = EXIT_FAILURE;
    double patience_seconds = 2;
    const absl::Cleanup farewell = [&] { leader.Dismiss(status, patience_seconds); };
    leader.Meet(site, options.timeout, context);
    try {
      return status = lead({context.workers, context.on_event, context.throw_if_cancelled, &leader});
    } catch (const Cancelled&) {
      // The engine's SIGKILL is soon to follow.
      patience_seconds = 0;
      throw;
    }
  }
  Follower follower(engine, options, context, site, folder, MakeChannelFiles(engine, folder));
  try {
    return follower.Serve();
  } catch (const Cancelled& cancelled) {
    follower.Quit("it " + cancelled.how);
    throw;
  } catch (const Error& failure) {
    follower.Quit(failure.what());
    throw;
  }
}

}  // namespace tandem::harness
