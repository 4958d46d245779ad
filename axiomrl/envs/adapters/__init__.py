"""One batched interface over single envs, vector envs and PettingZoo's."""
