// The one kernel that stands for all of CUDA's. It checks a call, and then runs the CPU's kernel.
#pragma once

#include "checks.h"
#include "graphs.h"

namespace simulated {

inline auto& operations = *new std::unordered_map<const c10::FunctionSchema*, Operation>;

class Call {
 public:
  Call(const Operation& operation, Stack arguments, const Placement& placement)
      : operation_(operation), arguments_(std::move(arguments)), placement_(placement) {}

  // Pushes the results onto the stack.
  void run(Stack& stack) {
    BelowAutograd below_autograd;
    Lock lock;
    check();
    if (launches_) {
      queue();
    }
    for (size_t at = 0; at < arguments_.size(); at++) {
      host_arguments_.push_back(host_argument(at));
    }
    if (is_async_transfer_) {
      begin_transfer();
    }
    if (placement_.waits) {
      wait_for(stream().clock, &stream(), operation_.name());
    }

    lock.unlock();  // so that threads overlap, and since a few CPU kernels are written in Python
    Stack results = host_arguments_;
    operation_.handle.callBoxed(results);
    lock.lock();

    follow_written_arguments();
    for (size_t at = 0; at < results.size(); at++) {
      stack.push_back(device_result(at, results[at]));
    }
    if (capture_) {
      capture_->kernels.push_back({&operation_, std::move(host_arguments_), std::move(host_results_)});
    }
  }

 private:
  Stream& stream() const { return current_stream(placement_.device); }

  // Of a copy.
  const Tensor& target() const { return arguments_[0].toTensor(); }
  const Tensor& source() const { return arguments_[1].toTensor(); }

  void check() {
    open_context(placement_.device);
    capture_ = operation_.runs_on_device() ? stream().capture : nullptr;
    launches_ = operation_.runs_on_device() && !capture_;
    TORCH_CHECK(!capture_ || !capture_->is_broken, BROKEN_CAPTURE);
    check_arguments(operation_, arguments_, placement_);
    if (operation_.is_copy && placement_.has_host_tensor) {
      check_transfer();
    }
    if (placement_.waits) {
      forbid_in_capture(&stream(), operation_.name());
    }
    if (launches_ && threads_capture) {
      raise_finding(operation_.name() + " runs outside the capture that its thread began");
    }
  }

  void check_transfer() {
    const bool is_upload = source().is_cpu();
    const bool is_from_or_to_pinned = is_pinned((is_upload ? source() : target()).storage().data());
    const bool is_non_blocking = arguments_[2].toBool();
    if (capture_ && !is_from_or_to_pinned) {
      raise_finding(
          "Cannot copy between CPU and CUDA tensors during CUDA graph capture unless the CPU tensor is pinned.");
    }
    // An upload from memory that is not pinned reads it at once. A download to such memory waits.
    placement_.waits = !is_non_blocking || (!is_upload && !is_from_or_to_pinned);
    is_async_transfer_ = launches_ && is_non_blocking && is_from_or_to_pinned;
  }

  void queue() {
    driver.counters.kernels++;
    if (!operation_.is_copy || !placement_.is_mixed || placement_.has_host_tensor) {
      launch(stream());
      return;
    }
    // torch orders a copy between two devices with the current streams of both.
    Stream& other = current_stream(source().get_device());
    stream().clock.join(other.clock);
    launch(stream());
    other.clock.join(stream().clock);
  }

  void begin_transfer() {
    if (source().is_cpu()) {
      const Tensor read = source().clone(at::MemoryFormat::Contiguous);
      timeline.transfers.push_back({stream().number, stream().now(), true, source(), read});
    } else {  // the kernel writes to a stand-in, and the target keeps its old values until the host waits
      const Tensor written = target().clone();
      host_arguments_[0] = written;
      timeline.transfers.push_back({stream().number, stream().now(), false, target(), written});
    }
  }

  IValue host_argument(int at) {
    const IValue& argument = arguments_[at];
    if (argument.isDevice()) {
      return c10::Device(c10::kCPU);
    }
    if (argument.isStorage()) {
      return allocation_of(argument.toStorage()).host;
    }
    if (at == operation_.generator_argument) {
      return host_generator(argument);
    }
    const bool writes = operation_.writes_argument[at];
    return map_tensors(argument, [&](const Tensor& tensor) { return host_tensor(tensor, writes); });
  }

  at::Generator host_generator(const IValue& argument) const {
    const at::Generator& usual = default_generator(placement_.device);
    at::Generator generator = argument.isNone() ? usual : argument.toGenerator();
    if (!generator.device().is_cuda()) {
      raise_finding("Expected a 'cuda' device type for generator but found 'cpu'");
    }
    if (!capture_) {
      return generator.get<Generator>()->for_next_kernel();
    }
    if (generator != usual) {
      raise_finding("Attempt to increase offset for a CUDA generator not in capture mode.");
    }
    return at::detail::createCPUGenerator();  // a capture draws nothing from the device's
  }

  Tensor host_tensor(const Tensor& tensor, bool writes) const {
    if (!tensor.is_cuda()) {
      // A graph keeps a scalar of the host as it was at the capture. A copy reads its source each time.
      const bool is_number = tensor.unsafeGetTensorImpl()->is_wrapped_number();
      return capture_ && !operation_.is_copy && !is_number ? tensor.clone() : tensor;
    }
    Allocation& allocation = allocation_of(tensor.storage());
    if (launches_) {
      allocation.accesses.add(stream(), writes, operation_.name());
    }
    if (capture_) {
      capture_->note_use(allocation.host, writes);
    }
    return on_host(tensor);
  }

  Storage device_storage(const Storage& host) const {
    Graph* graph = stream().capture;  // also for an operation that only allocates
    if (graph && !allocations.contains(host.unsafeGetStorageImpl())) {
      graph->allocated[host.unsafeGetStorageImpl()] = host;
    }
    return on_device(host, placement_.device, graph ? graph->pool : nullptr);
  }

  // The CPU's kernel may have given an argument another shape, or another storage.
  void follow_written_arguments() const {
    for (size_t at = 0; at < arguments_.size(); at++) {
      if (!operation_.writes_argument[at]) {
        continue;
      }
      const std::vector<Tensor> tensors = tensors_in(arguments_[at]);
      const std::vector<Tensor> hosts = tensors_in(host_arguments_[at]);
      for (size_t item = 0; item < tensors.size(); item++) {
        if (tensors[item].is_cuda()) {
          follow(tensors[item], hosts[item]);
        }
      }
    }
  }

  void follow(const Tensor& tensor, const Tensor& host) const {
    c10::TensorImpl* own = tensor.unsafeGetTensorImpl();
    Allocation& allocation = allocation_of(tensor.storage());
    if (host.storage().is_alias_of(allocation.host)) {
      follow_resize(allocation);
    } else {
      own->set_storage_keep_dtype(device_storage(host.storage()));
    }
    const bool has_same_layout = tensor.sizes() == host.sizes() && tensor.strides() == host.strides() &&
                                 tensor.storage_offset() == host.storage_offset();
    if (!has_same_layout) {
      own->set_sizes_and_strides(host.sizes(), host.strides(), host.storage_offset());
    }
  }

  IValue device_result(int at, const IValue& result) {
    if (operation_.returned_argument[at] >= 0) {
      return arguments_[operation_.returned_argument[at]];
    }
    return map_tensors(result, [&](const Tensor& host) {
      if (operation_.only_allocates && host.is_floating_point()) {
        poison(host.storage());
      }
      Tensor tensor = tensor_over(device_storage(host.storage()), c10::DispatchKey::CUDA, host);
      if (launches_ && !operation_.result_is_alias[at]) {
        allocation_of(tensor.storage()).accesses.add(stream(), true, operation_.name());
      }
      host_results_.push_back(host);
      return tensor;
    });
  }

  const Operation& operation_;
  const Stack arguments_;
  Placement placement_;
  Graph* capture_ = nullptr;  // the graph that records this call, if any
  bool launches_ = false;     // whether a GPU would run it now
  bool is_async_transfer_ = false;
  Stack host_arguments_;
  std::vector<Tensor> host_results_;
};

inline void kernel(const c10::OperatorHandle& handle, Stack* stack) {
  const Operation& operation = operations.at(&handle.schema());
  const auto first = stack->end() - operation.writes_argument.size();
  Stack arguments(first, stack->end());
  const Placement placement = placement_of(operation, arguments);
  if (operation.is_foreach && (placement.is_mixed || placement.has_host_tensor)) {
    // As CUDA's slow path does, the CPU's kernel calls one operation for each tensor. Each is checked then.
    handle.callBoxedForDispatchKey(c10::DispatchKey::CPU, *stack);
    return;
  }
  stack->erase(first, stack->end());
  Call(operation, std::move(arguments), placement).run(*stack);
}

}  // namespace simulated
