// The state of the simulated devices, and how a fault is reported.
#pragma once

#include <c10/util/Exception.h>
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <fstream>
#include <mutex>
#include <string>

// From Python's C API. The process has these functions, so the build needs none of Python's headers.
extern "C" {
struct _ts;
int Py_IsInitialized();
int PyGILState_Check();
_ts* PyEval_SaveThread();
void PyEval_RestoreThread(_ts*);
}

namespace simulated {

constexpr int MOST_DEVICES = 3;

// What tests can ask about. library.py declares the same fields, in the same order.
struct Counters {
  int64_t kernels = 0;  // launched outside a graph, copies included
  int64_t waits = 0;    // times that the host waited for the device
  int64_t captures = 0;
  int64_t replays = 0;
  int64_t live_graphs = 0;
  int64_t peak_bytes = 0;  // of all devices together
};

struct Driver {
  std::recursive_mutex mutex;  // guards all state of the backend that is not local to a thread
  int device_count = 0;
  int64_t capacity = 0;  // of each device, in bytes
  std::array<int64_t, MOST_DEVICES> used_bytes{};
  std::array<bool, MOST_DEVICES> has_context{};
  pid_t owner = 0;              // the process that first used a device
  bool forbids_waits = false;   // torch.cuda.set_sync_debug_mode("error")
  Counters counters;
};

// State is never destroyed, here or in the other files, since tensors are still freed while a process exits.
inline Driver& driver = *new Driver;

// As in CUDA, each thread has a current device of its own, and starts on the first.
inline thread_local int current_device = 0;

struct Lock : std::unique_lock<std::recursive_mutex> {
  Lock() : unique_lock(driver.mutex, std::defer_lock) { lock(); }

  // A thread waits without the GIL, since the mutex's holder needs the GIL to copy or drop a tensor.
  void lock() {
    if (try_lock()) {
      return;
    }
    _ts* thread = Py_IsInitialized() && PyGILState_Check() ? PyEval_SaveThread() : nullptr;
    unique_lock::lock();
    if (thread) {
      PyEval_RestoreThread(thread);
    }
  }
};

// Appends a line to the log that log.py reads. It is written at once, since the process may be killed.
inline void write_to_log(const std::string& kind, const std::string& text) {
  const char* path = std::getenv("SIMULATED_CUDA_LOG");
  if (!path) {
    return;
  }
  std::string process;  // its name, as top shows it
  std::getline(std::ifstream("/proc/self/comm"), process);
  const std::string line = kind + "\t" + process + "\t" + text + "\n";
  const int file = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644);
  if (file >= 0) {
    TORCH_CHECK(write(file, line.data(), line.size()) >= 0, "cannot write to ", path);
    close(file);
  }
}

// A finding is something that fails, or gives wrong values, on a GPU. It is logged as well as raised, so
// that code which swallows the error still fails its test.
[[noreturn]] inline void raise_finding(const std::string& text) {
  write_to_log("finding", text);
  TORCH_CHECK(false, text);
}

// A real context takes hundreds of megabytes, so tests check which process opens one on which device.
inline void open_context(int device) {
  Lock lock;
  if (driver.owner && driver.owner != getpid()) {
    raise_finding("Cannot re-initialize CUDA in forked subprocess.");
  }
  if (device >= driver.device_count) {
    raise_finding("CUDA error: invalid device ordinal");
  }
  driver.owner = getpid();
  if (!driver.has_context[device]) {
    driver.has_context[device] = true;
    write_to_log("context", "cuda:" + std::to_string(device));
  }
}

inline void count_memory(int device, int64_t gain) {
  driver.used_bytes[device] += gain;
  int64_t total = 0;
  for (int64_t bytes : driver.used_bytes) {
    total += bytes;
  }
  driver.counters.peak_bytes = std::max(driver.counters.peak_bytes, total);
}

}  // namespace simulated
