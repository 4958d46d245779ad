// Device memory and pinned memory.
//
// A storage on "cuda:N" wraps a storage of the CPU, and points to the same bytes. So a kernel can be given
// CPU tensors over those bytes.
#pragma once

#include <c10/core/Allocator.h>

#include <memory>
#include <unordered_map>

#include "streams.h"

namespace simulated {

// The memory of one graph, or of several that share it. As on a GPU, it keeps the most that was ever in use
// until its last graph is destroyed.
struct Pool {
  int device;
  int64_t in_use = 0;
  int64_t reserved = 0;

  explicit Pool(int device) : device(device) {}
  ~Pool() { count_memory(device, in_use - reserved); }  // tensors that outlive it stay counted
};

struct Allocation {
  Storage host;
  int device;
  std::weak_ptr<Pool> pool;  // if it was made in a capture
  StorageImpl* wrapper = nullptr;
  int64_t bytes = 0;
  Accesses accesses;

  void set_bytes(int64_t now) {
    int64_t gain = now - std::exchange(bytes, now);
    if (auto own = pool.lock()) {
      own->in_use += gain;
      gain = std::max<int64_t>(0, own->in_use - own->reserved);
      own->reserved += gain;
    }
    count_memory(device, gain);
  }
};

// Those that a tensor still refers to, by their storage on the host.
inline auto& allocations = *new std::unordered_map<StorageImpl*, Allocation*>;

inline void free_allocation(void* context) {
  auto* allocation = static_cast<Allocation*>(context);
  {
    Lock lock;
    allocation->set_bytes(0);
    allocations.erase(allocation->host.unsafeGetStorageImpl());
  }
  delete allocation;
}

inline Allocation& allocation_of(const Storage& storage) {
  const c10::DataPtr& pointer = storage.data_ptr();
  TORCH_CHECK(pointer.get_deleter() == free_allocation, "the simulated device did not make this storage");
  return *static_cast<Allocation*>(pointer.get_context());
}

inline c10::DataPtr device_pointer(Allocation& allocation) {
  const c10::Device device(c10::kCUDA, allocation.device);
  return {allocation.host.mutable_data(), &allocation, free_allocation, device};
}

// The device's storage over these bytes. It is new unless the bytes are on a device already.
inline Storage on_device(const Storage& host, int device, const std::shared_ptr<Pool>& pool) {
  StorageImpl* key = host.unsafeGetStorageImpl();
  if (auto found = allocations.find(key); found != allocations.end()) {
    return Storage(c10::intrusive_ptr<StorageImpl>::reclaim_copy(found->second->wrapper));
  }
  const int64_t bytes = host.nbytes();
  TORCH_CHECK_WITH(OutOfMemoryError, driver.used_bytes[device] + bytes <= driver.capacity,
                   "CUDA out of memory. Tried to allocate ", bytes, " bytes.");
  auto* allocation = new Allocation{host, device, pool};
  Storage storage(Storage::use_byte_size_t(), bytes, device_pointer(*allocation), nullptr, false);
  allocation->wrapper = storage.unsafeGetStorageImpl();
  allocation->set_bytes(bytes);
  allocations[key] = allocation;
  return storage;
}

inline Tensor on_host(const Tensor& tensor) {
  return tensor_over(allocation_of(tensor.storage()).host, c10::DispatchKey::CPU, tensor);
}

// A CPU kernel may have moved the bytes of a tensor that it wrote, to make room for more.
inline void follow_resize(Allocation& allocation) {
  if (allocation.wrapper->data() == allocation.host.data()) {
    return;
  }
  allocation.wrapper->set_data_ptr(device_pointer(allocation)).release_context();
  allocation.wrapper->set_nbytes(allocation.host.nbytes());
  allocation.set_bytes(allocation.host.nbytes());
}

// Fills memory with NaN, so that reading what was never written shows.
inline void poison(const Storage& host) {
  if (host.nbytes()) {
    std::memset(host.mutable_data(), 0xFF, host.nbytes());
  }
}

// The size of each pinned block, by its address.
inline auto& pinned_blocks = *new std::map<const char*, size_t>;

inline bool is_pinned(const void* data) {
  Lock lock;
  auto* address = static_cast<const char*>(data);
  auto after = pinned_blocks.upper_bound(address);
  if (after == pinned_blocks.begin()) {
    return false;
  }
  auto [start, bytes] = *std::prev(after);
  return address < start + bytes;
}

struct PinnedAllocator : c10::Allocator {
  static constexpr size_t ALIGNMENT = 64;

  c10::DataPtr allocate(size_t bytes) override {
    Lock lock;
    // Pinning needs a context. torch takes any that is open, and else opens one on the current device.
    if (driver.has_context == std::array<bool, MOST_DEVICES>{}) {
      open_context(current_device);
    }
    void* data = std::aligned_alloc(ALIGNMENT, (bytes / ALIGNMENT + 1) * ALIGNMENT);
    pinned_blocks[static_cast<char*>(data)] = bytes;
    return {data, data, release, c10::Device(c10::kCPU)};
  }

  void copy_data(void* target, const void* source, size_t bytes) const override {
    default_copy_data(target, source, bytes);
  }

  static void release(void* data) {
    Lock lock;
    pinned_blocks.erase(static_cast<char*>(data));
    std::free(data);
  }
};

}  // namespace simulated
