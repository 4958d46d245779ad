"""Lists the operations that have a CUDA kernel, from torch's own table, and says how each behaves."""

from ruamel.yaml import YAML

# What these kernels do inside themselves is in no table of torch's, so an operation may be missing here.
TRAITS_BY_NAME = {
    # The host reads a value from the device, such as the size of the result.
    "waits": {
        "_linalg_eigh",
        "_linalg_svd",
        "_local_scalar_dense",
        "_unique",
        "_unique2",
        "bincount",
        "equal",
        "histc",
        "linalg_eig",
        "masked_select",
        "nonzero",
        "repeat_interleave",
        "unique_consecutive",
        "unique_dim",
    },
    # Indices may lie on the host, and are then uploaded. A mask among them makes the host wait.
    "takes_indices": {"index", "_index_put_impl_"},
    # A scalar tensor of the host is uploaded, where other kernels take it as a plain number.
    "uploads_scalars": {"where", "_index_put_impl_"},
    # The host reads the value to fill with.
    "reads_last_argument": {"masked_fill_", "index_fill_"},
    "is_copy": {"copy_"},
    "is_fused_optimizer": {"_fused_adam_"},
    "only_allocates": {"empty", "empty_strided"},
    "only_changes_metadata": {"resize_", "set_", "is_set_to"},
}
# torch's table gives these no CUDA kernel of their own, but they reach one.
UNLISTED = {"copy_", "convolution", "convolution_backward", "add.Tensor", "add_.Tensor"}
# backend.cpp and bindings.py register these themselves.
REGISTERED_ELSEWHERE = {"as_strided", "view", "_reshape_alias", "record_stream"}


def operations_table(native_functions):
    """A line for each operation: its name, and then its traits. The argument is the path of torch's table."""
    entries = YAML(typ="safe").load(native_functions)
    by_name = {entry["func"].partition("(")[0]: entry for entry in entries}
    lines = []
    for full_name, entry in by_name.items():
        name = full_name.partition(".")[0]
        delegate = by_name[entry.get("structured_delegate", full_name)]
        has_kernel = (
            "CUDA" in _backends(entry) | _backends(delegate)
            or "ufunc_inner_loop" in entry
            or full_name in UNLISTED
        )
        if has_kernel and name not in REGISTERED_ELSEWHERE:
            lines.append(" ".join([f"aten::{full_name}", *_traits(name, entry)]))
    return "\n".join(lines) + "\n"


def _backends(entry):
    return {backend.strip() for backends in entry.get("dispatch", {}) for backend in backends.split(",")}


def _traits(name, entry):
    traits = [trait for trait, names in TRAITS_BY_NAME.items() if name in names]
    if name.startswith("_foreach"):
        traits.append("is_foreach")
    # Kernels that check devices through a TensorIterator accept a scalar tensor of the host. Others do not.
    uses_iterator = "pointwise" in str(entry.get("tags")) or "structured_inherits" in entry
    if entry.get("device_check") != "NoCheck" and not uses_iterator and "takes_indices" not in traits:
        traits.append("refuses_host_scalars")
    return traits
