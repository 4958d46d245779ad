// What is known about an operation before it is called.
#pragma once

#include <set>
#include <string>

#include "tensors.h"

namespace simulated {

struct Operation {
  c10::OperatorHandle handle;

  // How its CUDA kernel behaves. operations.py explains each trait, and says which operations have it.
  bool refuses_host_scalars;
  bool waits;
  bool takes_indices;
  bool uploads_scalars;
  bool reads_last_argument;
  bool is_copy;
  bool is_foreach;
  bool is_fused_optimizer;
  bool only_allocates;
  bool only_changes_metadata;

  // From its schema.
  int generator_argument = -1;
  std::vector<bool> writes_argument;
  std::vector<int> returned_argument;  // for each result, the argument that it is, or -1
  std::vector<bool> result_is_alias;

  Operation(c10::OperatorHandle handle, const std::set<std::string>& traits)
      : handle(handle),
        refuses_host_scalars(traits.contains("refuses_host_scalars")),
        waits(traits.contains("waits")),
        takes_indices(traits.contains("takes_indices")),
        uploads_scalars(traits.contains("uploads_scalars")),
        reads_last_argument(traits.contains("reads_last_argument")),
        is_copy(traits.contains("is_copy")),
        is_foreach(traits.contains("is_foreach")),
        is_fused_optimizer(traits.contains("is_fused_optimizer")),
        only_allocates(traits.contains("only_allocates")),
        only_changes_metadata(traits.contains("only_changes_metadata")) {
    const auto& arguments = handle.schema().arguments();
    for (const c10::Argument& argument : arguments) {
      if (argument.name() == "generator") {
        generator_argument = writes_argument.size();
      }
      writes_argument.push_back(argument.alias_info() && argument.alias_info()->isWrite());
    }
    for (const c10::Argument& result : handle.schema().returns()) {
      const c10::AliasInfo* alias = result.alias_info();
      int same = -1;
      for (size_t at = 0; at < arguments.size(); at++) {
        if (alias && writes_argument[at] && *alias == *arguments[at].alias_info()) {
          same = at;
        }
      }
      returned_argument.push_back(same);
      result_is_alias.push_back(alias != nullptr);
      only_changes_metadata |= alias && !alias->isWrite();  // a view
    }
  }

  const std::string& name() const { return handle.schema().name(); }
  bool runs_on_device() const { return !only_allocates && !only_changes_metadata; }
};

}  // namespace simulated
