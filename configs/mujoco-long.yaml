# For runs of ten million steps: a wider network and larger batches. Tuned on HalfCheetah, which cannot fall;
# for a walker, raise gamma to 0.99.
extends: mujoco
total_steps: 1e7
rollout: 64
hidden: [128, 128]
activation: relu
gamma: 0.98
gae_lambda: 0.92
initial_std: 0.4
std_speed: 1
lr: 7e-4
by_algo:
  appo: &clipped
    optimizer: adam
    layer_norm: false
    epochs: 2
    minibatches: 8
    clip: 0.2
  ppo: *clipped
  sac: &replayed  # as in the papers
    total_steps: 1e6
    rollout: 8
    replay_ratio: 1
    gamma: 0.99
    hidden: [256, 256]
    lr: 3e-4
  td3:
    <<: *replayed
    initial_std: 0.1
  flashsac:
    batch_size: 512
    hidden: [128, 128]
    critic_hidden: [256, 256]
    target_rate: 0.01
    learning_starts: 10_000
    lr: 3e-4..1.5e-4
