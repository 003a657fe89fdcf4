// This file is for POSIX systems. os_windows.cpp implements the same functions for Windows.
#include "core/os.h"

#ifndef _WIN32

#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <utility>

#include "core/memory.h"
#include "core/os_files.h"
#include "core/parallel.h"
#include "core/shape.h"
#include "tercel/input_guard.h"

namespace tercel::os {
namespace {

size_t page_size() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

class Mapping final : public Buffer {
 public:
  Mapping(void* start, size_t bytes) : start_(start), bytes_(bytes) {}
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() override { munmap(start_, bytes_); }

  bool is_mapped() const override { return true; }

  /// Each release interrupts the other cores, so small ones are collected. Pages between them go too, and are
  /// mapped again if they are read.
  void release_pages(const void* start, size_t bytes) const override {
    constexpr size_t kLeastBytes = size_t{2} << 20;
    const size_t offset = reinterpret_cast<uintptr_t>(start) - reinterpret_cast<uintptr_t>(start_);
    // Outside the file, a release would erase memory. An empty tensor may point anywhere.
    if (offset > bytes_ || bytes > bytes_ - offset) return;
    std::unique_lock lock(mutex_);
    unneeded_ = {std::min(unneeded_.begin, offset / page_size() * page_size()),
                 std::max(unneeded_.end, offset + bytes), unneeded_.bytes + bytes};
    if (unneeded_.bytes < kLeastBytes) return;
    const Span span = std::exchange(unneeded_, {});
    lock.unlock();
    const auto grain = static_cast<int64_t>(kLeastBytes / 2 / page_size());
    parallel_for(ceil_div(span.end - span.begin, page_size()), grain, [&](int64_t begin, int64_t end) {
      madvise(static_cast<char*>(start_) + span.begin + begin * page_size(), (end - begin) * page_size(),
              MADV_DONTNEED);
    });
  }

 private:
  /// Covers some ranges, which have `bytes` in all.
  struct Span {
    size_t begin = SIZE_MAX, end = 0, bytes = 0;
  };

  void* start_;
  size_t bytes_;
  mutable std::mutex mutex_;
  mutable Span unneeded_;
};

}  // namespace

Bytes map_file(const std::string& path) {
  InputGuard::note_input(path);
  // O_NONBLOCK keeps a FIFO from hanging the open.
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  TERCEL_CHECK(file >= 0, ErrorCode::NoSuchFile, "cannot open \"{}\": {}", path, std::strerror(errno));
  struct stat status = {};
  const bool regular = fstat(file, &status) == 0 && S_ISREG(status.st_mode);
  const auto bytes = static_cast<size_t>(status.st_size);
  void* start = regular && bytes > 0 ? mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, file, 0) : nullptr;
  const int error = errno;
  close(file);
  TERCEL_CHECK(regular, ErrorCode::NoSuchFile, "cannot read \"{}\": it is not a regular file", path);
  TERCEL_CHECK(start != MAP_FAILED, error == ENOMEM ? ErrorCode::OutOfMemory : ErrorCode::Failed,
               "cannot map \"{}\": {}", path, std::strerror(error));
  if (start == nullptr) return {};
  return {{static_cast<const std::byte*>(start), bytes}, std::make_shared<Mapping>(start, bytes)};
}

std::string real_path(const std::string& path) {
  const std::unique_ptr<char, void (*)(void*)> resolved(realpath(path.c_str(), nullptr), std::free);
  TERCEL_CHECK(resolved, ErrorCode::NoSuchFile, "cannot open \"{}\": {}", path, std::strerror(errno));
  return resolved.get();
}

bool exists(const std::string& path) {
  struct stat status = {};
  return lstat(path.c_str(), &status) == 0;
}

std::vector<std::string> files_at(const std::string& path) {
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir(path.c_str()), closedir);
  if (!folder) return {path};
  std::vector<std::string> paths;
  while (const dirent* entry = readdir(folder.get())) {
    if (entry->d_name[0] != '.') paths.push_back(path + "/" + entry->d_name);
  }
  std::sort(paths.begin(), paths.end());
  return paths;
}

bool standard_error_is_terminal() { return isatty(STDERR_FILENO) != 0; }

NewFile::NewFile(std::string path) : path_(std::move(path)) {
  InputGuard::check_output(path_);
  struct stat old = {};
  const bool replaces = stat(path_.c_str(), &old) == 0;
  // /dev/stdout may lead to a regular file, and that link must not be replaced.
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    struct stat target = {};
    if (!replaces || fstat(stream, &target) != 0) continue;
    if (target.st_dev != old.st_dev || target.st_ino != old.st_ino) continue;
    check((file_ = dup(stream)) >= 0);
    return;
  }
  if (replaces && !S_ISREG(old.st_mode)) {
    file_ = open(path_.c_str(), O_WRONLY | O_CLOEXEC);
    check(file_ >= 0);
    return;
  }
  do {
    temporary_ = tercel::format("{}.{}-{}.tmp", path_, getpid(), nanoseconds());
    file_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  } while (file_ < 0 && errno == EEXIST);
  check(file_ >= 0);
  if (replaces) fchmod(file_, old.st_mode & 0777);
}

NewFile::~NewFile() {
  close(file_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void NewFile::write(std::string_view bytes) {
  position_ += bytes.size();
  while (!bytes.empty()) {
    const ssize_t written = ::write(file_, bytes.data(), std::min<size_t>(bytes.size(), 1 << 30));
    check(written >= 0 || errno == EINTR);
    bytes.remove_prefix(std::max<ssize_t>(written, 0));
  }
}

void NewFile::seek(uint64_t offset) {
  check(lseek(file_, static_cast<off_t>(offset), SEEK_SET) >= 0);
  position_ = offset;
}

void NewFile::commit() {
  if (temporary_.empty()) return;
  check(fsync(file_) == 0 && rename(temporary_.c_str(), path_.c_str()) == 0);
  temporary_.clear();
}

void NewFile::check(bool succeeded) const {
  TERCEL_CHECK(succeeded, ErrorCode::Failed, "cannot write \"{}\": {}", path_, std::strerror(errno));
}

#ifdef __EMSCRIPTEN__  // Its mmap uses the heap, so a mapping cannot be trimmed.
void* allocate_pages(size_t bytes) { return std::calloc(bytes, 1); }
void free_pages(void* pages, size_t /*bytes*/) { std::free(pages); }
#else
void* allocate_pages(size_t bytes) {
  // Huge pages need their own alignment, so map more and trim both ends.
  bytes = (bytes + page_size() - 1) / page_size() * page_size();
  void* mapped = mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  const size_t lead = (0 - reinterpret_cast<uintptr_t>(mapped)) % kHugePage;
  char* start = static_cast<char*>(mapped) + lead;
  if (lead > 0) munmap(mapped, lead);
  munmap(start + bytes, kHugePage - lead);
#ifdef MADV_HUGEPAGE
  madvise(start, bytes, MADV_HUGEPAGE);
#endif
  return start;
}

void free_pages(void* pages, size_t bytes) { munmap(pages, bytes); }
#endif

int current_core() {
#ifdef __linux__
  return sched_getcpu();
#else
  return -1;
#endif
}

void leave_core() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(sched_getcpu(), &others);
  if (sched_setaffinity(0, sizeof others, &others) == 0) sched_setaffinity(0, sizeof allowed, &allowed);
#endif
}

void on_fork_child(void (*handler)()) { pthread_atfork(nullptr, nullptr, handler); }

int64_t nanoseconds() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace tercel::os

#endif
