extends: base
total_steps: 5e6
rnn: transformer
last_action: true  # the bandits, Battleship and MineSweeper do not show what the agent did
hidden: [64]
activation: relu
by_algo:
  appo: &clipped
    critic: shared
    optimizer: auto
    gae_lambda: 0.9
    entropy_weight: 0.003
  ppo: *clipped
