// CUDA graphs.
//
// A real capture runs nothing. This one runs each kernel, since the shapes of the results are needed, and
// takes back all that they wrote when it ends. A replay runs the recorded kernels on the same memory.
#pragma once

#include "generator.h"
#include "memory.h"
#include "operation.h"

namespace simulated {

constexpr const char* BROKEN_CAPTURE = "CUDA error: operation failed due to a previous error during capture";

struct RecordedKernel {
  const Operation* operation;
  Stack arguments;              // as CPU tensors, and with every number as it was at the capture
  std::vector<Tensor> results;  // where a replay puts what the kernel returns
};

// Memory that a graph uses, and that was there before its capture.
struct Borrowed {
  Storage host;  // kept, so that its address cannot come to stand for other memory
  bool is_written = false;
  std::string bytes_before;  // until the capture ends
};

struct Graph {
  int device;
  std::shared_ptr<Pool> pool;
  std::vector<RecordedKernel> kernels;
  std::map<StorageImpl*, Borrowed> borrowed;
  std::map<StorageImpl*, Storage> allocated;
  bool is_broken = false;
  bool is_ready = false;

  void note_use(const Storage& host, bool writes) {
    StorageImpl* key = host.unsafeGetStorageImpl();
    if (allocated.contains(key)) {
      return;
    }
    Borrowed& memory = borrowed[key];
    memory.host = host;
    if (writes && !memory.is_written) {
      memory.is_written = true;
      memory.bytes_before.assign(static_cast<const char*>(host.data()), host.nbytes());
    }
  }

  [[noreturn]] void break_capture(const std::string& why) {
    is_broken = true;
    raise_finding(why);
  }
};

// The capture that this thread began. Others may go on working, as with capture_error_mode="thread_local".
inline thread_local Graph* threads_capture = nullptr;

inline void forbid_in_capture(const Stream* stream, const std::string& what) {
  Graph* graph = stream && stream->capture ? stream->capture : threads_capture;
  if (graph) {
    graph->break_capture("CUDA error: operation not permitted when stream is capturing: " + what);
  }
}

// The host blocks until the work on that clock is done.
inline void wait_for(const Clock& work, const Stream* stream, const std::string& what) {
  forbid_in_capture(stream, what);
  if (driver.forbids_waits) {
    raise_finding("called a synchronizing CUDA operation: " + what);
  }
  driver.counters.waits++;
  host_learns(work);
}

// The new graph shares the pool of `sharing`, if that is given.
inline Graph* begin_capture(const Graph* sharing) {
  Lock lock;
  TORCH_CHECK(current_stream_ids[current_device], "CUDA graphs must be captured on a non-default stream.");
  open_context(current_device);
  auto* graph = new Graph{current_device, sharing ? sharing->pool : std::make_shared<Pool>(current_device)};
  current_stream(current_device).capture = graph;
  threads_capture = graph;
  driver.counters.live_graphs++;
  return graph;
}

inline void end_capture(Graph& graph) {
  Lock lock;
  threads_capture = nullptr;
  for (Stream& stream : timeline.streams) {
    if (stream.capture == &graph) {
      stream.capture = nullptr;
    }
  }
  for (auto& [key, memory] : graph.borrowed) {
    const std::string before = std::exchange(memory.bytes_before, {});
    if (!before.empty()) {
      std::memcpy(key->mutable_data(), before.data(), before.size());
    }
  }
  for (auto& [key, host] : graph.allocated) {
    poison(host);
  }
  TORCH_CHECK(!graph.is_broken, BROKEN_CAPTURE);
  graph.is_ready = true;
  driver.counters.captures++;
  write_to_log("capture", "cuda:" + std::to_string(graph.device));
}

inline void check_memory_of_replay(const Graph& graph) {
  Lock lock;
  Stream& stream = current_stream(graph.device);
  launch(stream);
  driver.counters.replays++;
  for (auto& [key, memory] : graph.borrowed) {
    if (!allocations.contains(key)) {
      raise_finding("a graph uses memory that was freed after its capture");
    }
    allocations[key]->accesses.add(stream, memory.is_written, "a graph");
  }
  for (auto& [key, host] : graph.allocated) {
    if (auto found = allocations.find(key); found != allocations.end()) {
      found->second->accesses.add(stream, true, "a graph");
    }
  }
}

inline void replay_kernel(const RecordedKernel& kernel, int device) {
  const Operation& operation = *kernel.operation;
  Stack stack = kernel.arguments;
  if (operation.generator_argument >= 0) {
    stack[operation.generator_argument] = default_generator(device).get<Generator>()->for_next_kernel();
  }
  operation.handle.callBoxed(stack);
  auto target = kernel.results.begin();
  for (size_t at = 0; at < stack.size(); at++) {
    if (operation.returned_argument[at] >= 0) {
      continue;
    }
    for (const Tensor& result : tensors_in(stack[at])) {
      if (!target->is_alias_of(result)) {
        target->copy_(result);
      }
      target++;
    }
  }
}

inline void replay(const Graph& graph) {
  TORCH_CHECK(graph.is_ready, "Called CUDAGraph::replay without a preceding successful capture.");
  BelowAutograd below_autograd;
  check_memory_of_replay(graph);
  for (const RecordedKernel& kernel : graph.kernels) {
    replay_kernel(kernel, graph.device);
  }
}

inline void destroy(Graph* graph) {
  Lock lock;
  if (threads_capture && threads_capture != graph) {  // a destructor cannot raise
    threads_capture->is_broken = true;
    write_to_log("finding", "a graph was destroyed during a capture, which breaks that capture");
  }
  driver.counters.live_graphs--;
  delete graph;
}

}  // namespace simulated
