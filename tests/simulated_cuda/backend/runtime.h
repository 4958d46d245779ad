// The interface through which torch switches devices and streams, and records and waits for events.
#pragma once

#include <c10/core/impl/DeviceGuardImplInterface.h>

#include "graphs.h"

namespace simulated {

struct Event {
  Clock work;                // that came before it
  Graph* capture = nullptr;  // in which it was recorded
  bool was_queried = false;
};

struct Runtime : c10::impl::DeviceGuardImplInterface {
  static int index_of(c10::Device device) { return device.has_index() ? device.index() : current_device; }

  static Stream& state_of(const c10::Stream& stream) { return stream_of(stream.device_index(), stream.id()); }

  static c10::Stream handle_of(c10::Device device, int id) {
    return c10::Stream(c10::Stream::UNSAFE, c10::Device(c10::kCUDA, index_of(device)), id);
  }

  c10::DeviceType type() const override { return c10::kCUDA; }
  c10::DeviceIndex deviceCount() const noexcept override { return driver.device_count; }
  c10::Device getDevice() const override { return c10::Device(c10::kCUDA, current_device); }
  void uncheckedSetDevice(c10::Device device) const noexcept override { current_device = index_of(device); }

  void setDevice(c10::Device device) const override {
    if (index_of(device) >= driver.device_count) {
      raise_finding("CUDA error: invalid device ordinal");
    }
    current_device = index_of(device);
  }

  c10::Device exchangeDevice(c10::Device device) const override {
    const c10::Device before = getDevice();
    setDevice(device);
    return before;
  }

  c10::Stream getDefaultStream(c10::Device device) const override { return handle_of(device, 0); }

  c10::Stream getStream(c10::Device device) const override {
    return handle_of(device, current_stream_ids[index_of(device)]);
  }

  c10::Stream getNewStream(c10::Device device, int /*priority*/ = 0) const override {
    Lock lock;
    open_context(index_of(device));
    return handle_of(device, 1 + timeline.streams_given[index_of(device)]++ % POOLED_STREAMS);
  }

  c10::Stream getStreamFromGlobalPool(c10::Device device, bool /*is_high_priority*/) const override {
    return getNewStream(device);
  }

  c10::Stream exchangeStream(c10::Stream stream) const override {
    const c10::Stream before = getStream(stream.device());
    current_stream_ids[stream.device_index()] = stream.id();
    return before;
  }

  bool isStreamCapturing(const c10::Stream& stream) const override { return state_of(stream).capture; }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex, c10::EventFlag) const override {
    Lock lock;
    if (!*event) {
      *event = new Event;
    }
    *static_cast<Event*>(*event) = {state_of(stream).clock, state_of(stream).capture};
  }

  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override {
    delete static_cast<Event*>(event);
  }

  // Makes a stream wait for an event. A stream that waits for an event of a capture joins that capture.
  void block(void* handle, const c10::Stream& waiting) const override {
    if (!handle) {
      return;
    }
    Lock lock;
    const Event& event = *static_cast<Event*>(handle);
    Stream& stream = state_of(waiting);
    if (event.capture && !stream.capture && waiting.id() == 0) {
      event.capture->break_capture(
          "CUDA error: operation would make the legacy stream depend on a capturing blocking stream");
    }
    if (stream.capture && event.capture != stream.capture) {
      stream.capture->break_capture("CUDA error: dependency created on uncaptured work in another stream");
    }
    stream.capture = event.capture;
    stream.clock.join(event.work);
  }

  // The first answer is "not yet", so that code meets both answers, and a loop that polls still ends.
  bool queryEvent(void* handle) const override {
    if (!handle) {
      return true;
    }
    Lock lock;
    BelowAutograd below_autograd;
    Event& event = *static_cast<Event*>(handle);
    forbid_in_capture(nullptr, "Event.query");
    if (!std::exchange(event.was_queried, true)) {
      return false;
    }
    host_learns(event.work);
    return true;
  }

  void synchronizeEvent(void* handle) const override {
    if (!handle) {
      return;
    }
    Lock lock;
    BelowAutograd below_autograd;
    Event& event = *static_cast<Event*>(handle);
    event.was_queried = true;
    wait_for(event.work, nullptr, "Event.synchronize");
  }

  bool queryStream(const c10::Stream& stream) const override {
    synchronizeStream(stream);
    return true;
  }

  void synchronizeStream(const c10::Stream& stream) const override {
    Lock lock;
    BelowAutograd below_autograd;
    wait_for(state_of(stream).clock, &state_of(stream), "Stream.synchronize");
  }

  void synchronizeDevice(c10::DeviceIndex index) const override {
    Lock lock;
    BelowAutograd below_autograd;
    const int device = index < 0 ? current_device : index;
    open_context(device);
    Clock all_work;
    for (int id = 0; id < STREAMS_PER_DEVICE; id++) {
      forbid_in_capture(&stream_of(device, id), "synchronize");
      all_work.join(stream_of(device, id).clock);
    }
    wait_for(all_work, nullptr, "synchronize");
  }
};

}  // namespace simulated
