// The device's random numbers.
#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <c10/core/CPUAllocator.h>

#include <cstring>

#include "device.h"
#include "tensors.h"

namespace simulated {

// As CUDA's Philox generator, it is a seed and an offset that each kernel moves on. So a graph's replay
// draws what the eager code would have drawn.
struct Generator : c10::GeneratorImpl {
  struct State {
    uint64_t seed = c10::default_rng_seed_val;
    uint64_t offset = 0;
  } state;

  explicit Generator(int device)
      : GeneratorImpl(c10::Device(c10::kCUDA, device), c10::DispatchKeySet(c10::DispatchKey::CUDA)) {}

  // A CPU generator for one kernel. The constants are SplitMix64's, and mix the seed with the offset.
  at::Generator for_next_kernel() {
    state.offset += 4;  // torch's offsets are multiples of 4
    const uint64_t mixed = (state.seed * 0x9E3779B97F4A7C15ull + state.offset) * 0xBF58476D1CE4E5B9ull;
    return at::detail::createCPUGenerator(((mixed ^ (mixed >> 32)) * 0x94D049BB133111EBull) >> 32);
  }

  void set_current_seed(uint64_t seed) override { state = {seed, 0}; }
  uint64_t current_seed() const override { return state.seed; }
  void set_offset(uint64_t offset) override { state.offset = offset; }
  uint64_t get_offset() const override { return state.offset; }

  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom());
    return state.seed;
  }

  void set_state(const c10::TensorImpl& bytes) override {
    TORCH_CHECK(bytes.numel() == sizeof(State), "RNG state is wrong size");
    std::memcpy(&state, bytes.data(), sizeof(State));
  }

  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    Storage storage(Storage::use_byte_size_t(), sizeof(State), c10::GetCPUAllocator(), true);
    std::memcpy(storage.mutable_data(), &state, sizeof(State));
    auto bytes = c10::make_intrusive<c10::TensorImpl>(
        std::move(storage), c10::DispatchKeySet(c10::DispatchKey::CPU), caffe2::TypeMeta::Make<uint8_t>());
    bytes->set_sizes_contiguous({static_cast<int64_t>(sizeof(State))});
    return bytes;
  }

  GeneratorImpl* clone_impl() const override {
    auto* copy = new Generator(device_.index());
    copy->state = state;
    return copy;
  }
};

inline at::Generator& default_generator(int device) {
  static auto& generators = *new std::array<at::Generator, MOST_DEVICES>;
  Lock lock;
  if (!generators[device].defined()) {
    generators[device] = at::make_generator<Generator>(device);
  }
  return generators[device];
}

}  // namespace simulated
