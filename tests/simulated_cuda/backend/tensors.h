// Helpers for the tensors among an operation's arguments.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <functional>
#include <vector>

namespace simulated {

using at::Tensor;
using c10::IValue;
using c10::Storage;
using c10::StorageImpl;
using torch::jit::Stack;

// An argument or a result may be a tensor, a list of tensors, a list with gaps, or none of those.
inline std::vector<Tensor> tensors_in(const IValue& value) {
  std::vector<Tensor> found;
  if (value.isTensor() && value.toTensor().defined()) {
    found.push_back(value.toTensor());
  } else if (value.isList()) {
    for (const IValue& item : value.toListRef()) {
      if (item.isTensor() && item.toTensor().defined()) {
        found.push_back(item.toTensor());
      }
    }
  }
  return found;
}

inline IValue map_tensors(const IValue& value, const std::function<Tensor(const Tensor&)>& function) {
  if (value.isTensor()) {
    return value.toTensor().defined() ? IValue(function(value.toTensor())) : value;
  }
  if (!value.isTensorList() && !value.isOptionalTensorList()) {
    return value;
  }
  c10::impl::GenericList mapped(value.toList().elementType());
  for (const IValue& item : value.toListRef()) {
    mapped.push_back(map_tensors(item, function));
  }
  return mapped;
}

// A tensor over `storage`, for the backend `key`, with the dtype, shape and strides of `like`.
inline Tensor tensor_over(Storage storage, c10::DispatchKey key, const Tensor& like) {
  auto tensor =
      at::detail::make_tensor<c10::TensorImpl>(std::move(storage), c10::DispatchKeySet(key), like.dtype());
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(like.sizes(), like.strides(), like.storage_offset());
  return tensor;
}

// Hides the backend's own work on the CPU from autograd, autocast and Python's dispatch modes.
struct BelowAutograd : c10::impl::ExcludeDispatchKeyGuard {
  BelowAutograd()
      : ExcludeDispatchKeyGuard(
            c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset |
            c10::DispatchKeySet({c10::DispatchKey::Python, c10::DispatchKey::PythonTLSSnapshot})) {}
};

}  // namespace simulated
