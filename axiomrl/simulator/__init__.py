"""One batched simulator, stepped with tensors that stay on the learner's device."""
