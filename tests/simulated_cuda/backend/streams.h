// The order of work on streams.
//
// Every kernel really runs at once. What a GPU would guarantee is tracked beside that, with vector clocks:
// each stream, and the host, knows how much of every stream's work is certain to come before its own.
#pragma once

#include <cstring>
#include <map>

#include "device.h"
#include "tensors.h"

namespace simulated {

// As in torch, a device has its default stream, with the id 0, and a pool whose streams are given in turn.
constexpr int POOLED_STREAMS = 32;
constexpr int STREAMS_PER_DEVICE = POOLED_STREAMS + 1;
constexpr int ALL_STREAMS = MOST_DEVICES * STREAMS_PER_DEVICE;

struct Clock {
  uint64_t ticks[ALL_STREAMS] = {};

  void join(const Clock& other) {
    for (int stream = 0; stream < ALL_STREAMS; stream++) {
      if (ticks[stream] < other.ticks[stream]) {
        ticks[stream] = other.ticks[stream];
      }
    }
  }
};

struct Graph;

struct Stream {
  int number = 0;            // among the streams of all devices
  Clock clock;
  Graph* capture = nullptr;  // the graph that records its work, if any

  uint64_t now() const { return clock.ticks[number]; }
};

// A copy with non_blocking=True between pinned memory and a device, which the host has not waited for yet.
struct Transfer {
  int stream;
  uint64_t tick;
  bool is_upload;
  Tensor pinned;
  Tensor values;  // what an upload read, or what a download will write
};

struct Timeline {
  Stream streams[ALL_STREAMS];
  Clock host;
  std::vector<Transfer> transfers;
  std::array<int, MOST_DEVICES> streams_given{};

  Timeline() {
    for (int number = 0; number < ALL_STREAMS; number++) {
      streams[number].number = number;
    }
  }
};

inline Timeline& timeline = *new Timeline;
inline thread_local std::array<int, MOST_DEVICES> current_stream_ids{};

inline Stream& stream_of(int device, int id) {
  return timeline.streams[device * STREAMS_PER_DEVICE + id];
}

inline Stream& current_stream(int device) {
  return stream_of(device, current_stream_ids[device]);
}

// Queues one piece of work, which comes after all that the host has waited for.
inline void launch(Stream& stream) {
  stream.clock.join(timeline.host);
  stream.clock.ticks[stream.number]++;
}

// The host learns that the work on that clock is done. A transfer is taken to run at the worst moment:
// a download arrives only now, and an upload reads its source only now.
inline void host_learns(const Clock& done) {
  timeline.host.join(done);
  bool was_rewritten = false;
  for (Transfer& transfer : std::exchange(timeline.transfers, {})) {
    if (timeline.host.ticks[transfer.stream] < transfer.tick) {
      timeline.transfers.push_back(transfer);
    } else if (transfer.is_upload) {
      const Tensor source = transfer.pinned.contiguous();
      was_rewritten |= std::memcmp(source.data_ptr(), transfer.values.data_ptr(), source.nbytes()) != 0;
    } else {
      transfer.pinned.copy_(transfer.values);
    }
  }
  if (was_rewritten) {
    raise_finding("pinned memory was rewritten before its upload was known to be done");
  }
}

// The last write to a piece of device memory, and the reads since then.
struct Accesses {
  int writer = -1;
  uint64_t written_at = 0;
  std::map<int, uint64_t> read_at;  // by stream

  // Two accesses race if one of them writes, and nothing orders their streams.
  void add(const Stream& stream, bool writes, const std::string& what) {
    bool races = writer >= 0 && stream.clock.ticks[writer] < written_at;
    if (writes) {
      for (auto [reader, tick] : read_at) {
        races |= stream.clock.ticks[reader] < tick;
      }
    }
    if (races) {
      raise_finding("a race between streams in " + what);
    }
    if (writes) {
      writer = stream.number;
      written_at = stream.now();
      read_at.clear();
    } else {
      read_at[stream.number] = stream.now();
    }
  }
};

}  // namespace simulated
