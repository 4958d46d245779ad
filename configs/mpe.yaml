# Episodes last 25 steps, and a move pays off within a few. Tuned on simple_spread.
extends: base
total_steps: 1.2e6
num_envs: 32
rollout: 26
gamma: 0.85
gae_lambda: 0.7
activation: relu
entropy_weight: 0.03
value_weight: 2
lr: 5e-3
by_algo:
  appo: &clipped
    epochs: 4
    minibatches: 4
  ppo: *clipped
  qmix:
    total_steps: 5e6
    epochs: 3
    minibatches: 4
    gae_lambda: 0.6
    final_exploration: 0.05
    lr: 1e-3
