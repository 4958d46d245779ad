// What a CUDA kernel demands of its arguments, and whether it makes the host wait.
#pragma once

#include "device.h"
#include "operation.h"

namespace simulated {

constexpr size_t INDICES = 1;  // their place among the arguments of an operation that takes indices

// Where the arguments of one call lie.
struct Placement {
  int device = -1;
  bool has_host_tensor = false;
  bool is_mixed = false;  // in a way that only a copy accepts
  bool waits = false;     // since the host must read a value, or upload one from memory that is not pinned

  void add_device(int index) {
    is_mixed |= device >= 0 && device != index;
    if (device < 0) {
      device = index;
    }
  }
};

inline bool is_mask(const Tensor& index) {
  return index.scalar_type() == at::kBool || index.scalar_type() == at::kByte;
}

// torch runs `tensor[mask] = number` as masked_fill_, which does not wait.
inline bool is_masked_fill(const Operation& operation, const Stack& arguments) {
  if (operation.name() != "aten::_index_put_impl_") {
    return false;
  }
  const std::vector<Tensor> indices = tensors_in(arguments[INDICES]);
  const Tensor& value = arguments[2].toTensor();
  const bool accumulates = arguments[3].toBool();
  const bool has_one_mask = indices.size() == 1 && is_mask(indices[0]) && indices[0].is_cuda();
  return has_one_mask && value.is_cpu() && value.dim() == 0 && !accumulates;
}

inline Placement placement_of(const Operation& operation, const Stack& arguments) {
  Placement placement;
  placement.waits = operation.waits;
  for (size_t at = 0; at < arguments.size(); at++) {
    if (arguments[at].isDevice() && arguments[at].toDevice().is_cuda() && placement.device < 0) {
      const c10::Device device = arguments[at].toDevice();
      placement.device = device.has_index() ? device.index() : current_device;
    }
    const bool is_index = operation.takes_indices && at == INDICES;
    for (const Tensor& tensor : tensors_in(arguments[at])) {
      placement.waits |= is_index && is_mask(tensor);  // the size of the result depends on its values
      if (tensor.is_cuda()) {
        placement.add_device(tensor.get_device());
        continue;
      }
      const bool is_scalar =
          tensor.dim() == 0 && !operation.writes_argument[at] && !operation.refuses_host_scalars;
      placement.has_host_tensor = true;
      placement.is_mixed |= !is_scalar && !is_index;
      placement.waits |= (is_index && tensor.dim() > 0) || (is_scalar && operation.uploads_scalars);
    }
  }
  if (is_masked_fill(operation, arguments)) {
    placement.waits = false;
  }
  if (operation.reads_last_argument && arguments.back().isTensor()) {
    placement.waits |= arguments.back().toTensor().is_cuda();
  }
  if (placement.device < 0) {
    placement.device = current_device;
  }
  return placement;
}

// The fused kernel pairs elements by their place in memory, and updates all tensors at the same time.
inline void check_fused_optimizer(const Stack& arguments) {
  const std::vector<Tensor> parameters = tensors_in(arguments[0]);
  std::set<const void*> addresses;
  for (int list = 0; list < 4; list++) {  // parameters, gradients and the two moments
    const std::vector<Tensor> tensors = tensors_in(arguments[list]);
    for (size_t at = 0; at < tensors.size(); at++) {
      const Tensor& tensor = tensors[at];
      const bool is_alike =
          tensor.strides() == parameters[at].strides() && tensor.dtype() == parameters[at].dtype();
      if (!is_alike || !tensor.is_non_overlapping_and_dense()) {
        raise_finding("params, grads, exp_avgs, and exp_avg_sqs must have same dtype, device, and layout");
      }
      if (!addresses.insert(tensor.data_ptr()).second) {
        raise_finding("two tensors of one fused optimizer step share their memory");
      }
    }
  }
}

inline bool has_one_dtype(const IValue& list) {
  const std::vector<Tensor> tensors = tensors_in(list);
  for (const Tensor& tensor : tensors) {
    if (tensor.dtype() != tensors[0].dtype()) {
      return false;
    }
  }
  return true;
}

// On torch 2.6, which the project supports, that kernel writes every target in the dtype of the first
// (pytorch issue 173531). Sources of several dtypes take another path, which is right.
inline void check_foreach_copy(const Stack& arguments) {
  if (has_one_dtype(arguments[1]) && !has_one_dtype(arguments[0])) {
    raise_finding("_foreach_copy_ from one dtype to several writes wrong values on torch 2.6");
  }
}

inline void check_arguments(const Operation& operation, const Stack& arguments, const Placement& placement) {
  if (placement.is_mixed && !operation.is_copy && !operation.only_changes_metadata) {
    raise_finding("Expected all tensors to be on the same device, in " + operation.name());
  }
  if (operation.is_fused_optimizer) {
    check_fused_optimizer(arguments);
  }
  if (operation.name() == "aten::_foreach_copy_") {
    check_foreach_copy(arguments);
  }
}

}  // namespace simulated
