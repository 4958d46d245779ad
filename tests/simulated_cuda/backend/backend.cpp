// Registers the simulated device as the CUDA backend of a CPU build of torch, and exports it to Python.
//
// The other files are headers of this one, since compiling torch's headers is most of the build's time.

#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/view_native.h>
#include <torch/library.h>

#include <iterator>
#include <sstream>

#include "kernel.h"
#include "runtime.h"

using namespace simulated;

C10_REGISTER_GUARD_IMPL(CUDA, Runtime);

namespace at {

// torch looks the hooks up by this name.
struct CUDAHooks : CUDAHooksInterface {
  explicit CUDAHooks(CUDAHooksArgs) {}

  void init() const override {}
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return driver.device_count > 0; }
  bool hasCUDA() const override { return driver.device_count > 0; }
  int getNumGPUs() const override { return driver.device_count; }
  DeviceIndex deviceCount() const override { return driver.device_count; }
  DeviceIndex current_device() const override { return simulated::current_device; }
  DeviceIndex getCurrentDevice() const override { return simulated::current_device; }
  bool hasPrimaryContext(DeviceIndex device) const override { return driver.has_context[device]; }
  bool isPinnedPtr(const void* data) const override { return simulated::is_pinned(data); }

  Allocator* getPinnedMemoryAllocator() const override {
    static auto* allocator = new PinnedAllocator;
    return allocator;
  }

  const Generator& getDefaultGenerator(DeviceIndex device) const override {
    return default_generator(device < 0 ? simulated::current_device : device);
  }

  Generator getNewGenerator(DeviceIndex device) const override {
    return make_generator<simulated::Generator>(device);
  }
};

REGISTER_CUDA_HOOKS(CUDAHooks);

}  // namespace at

// Views need no kernel, so torch's own code serves for any device.
TORCH_LIBRARY_IMPL(aten, CUDA, library) {
  library.impl("as_strided", at::native::as_strided_tensorimpl);
  library.impl("view", at::native::view);
  library.impl("_reshape_alias", at::native::_reshape_alias);
}

// What may raise is exported as torch.ops.simulated_cuda.NAME, which turns errors into Python's.
// Python holds a graph by its address.
TORCH_LIBRARY(simulated_cuda, library) {
  library.def("begin_capture", [](int64_t sharing) {
    return reinterpret_cast<int64_t>(begin_capture(reinterpret_cast<Graph*>(sharing)));
  });
  library.def("end_capture", [](int64_t graph) { end_capture(*reinterpret_cast<Graph*>(graph)); });
  library.def("replay", [](int64_t graph) { replay(*reinterpret_cast<Graph*>(graph)); });
  library.def("open_context", [](int64_t device) { open_context(device); });
  library.def("default_generator", [](int64_t device) { return default_generator(device); });
}

// The rest is called through ctypes, which works before torch is imported, and which no dispatch mode sees.
extern "C" {

void set_device_count(int count) { driver.device_count = std::min(count, MOST_DEVICES); }
int device_count() { return driver.device_count; }
void set_capacity(int64_t bytes) { driver.capacity = bytes; }
int64_t capacity() { return driver.capacity; }
int64_t used_bytes(int device) { return driver.used_bytes[device]; }
Counters* counters() { return &driver.counters; }
void forbid_waits(bool forbids) { driver.forbids_waits = forbids; }
void log_finding(const char* text) { write_to_log("finding", text); }

int get_device() { return current_device; }
void set_device(int device) { current_device = device; }
int get_stream(int device) { return current_stream_ids[device]; }
void set_stream(int device, int id) { current_stream_ids[device] = id; }
bool is_capturing() { return current_stream(current_device).capture; }
void destroy_graph(Graph* graph) { destroy(graph); }

// Each line of the table is an operation's name, and then its traits.
void register_kernels(const char* table) {
  static auto& library =
      *new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::CUDA, __FILE__, __LINE__);
  std::istringstream lines(table);
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line);
    std::string name;
    words >> name;
    const std::set<std::string> traits(std::istream_iterator<std::string>{words}, {});
    const size_t dot = name.find('.');
    const std::string overload = dot == std::string::npos ? "" : name.substr(dot + 1);
    const auto handle = c10::Dispatcher::singleton().findSchema({name.substr(0, dot), overload});
    if (handle && handle->hasComputedKernelForDispatchKey(c10::DispatchKey::CPU)) {
      operations.emplace(&handle->schema(), Operation(*handle, traits));
      library.impl(name.c_str(), torch::CppFunction::makeFromBoxedFunction<kernel>());
    }
  }
}

}  // extern "C"
