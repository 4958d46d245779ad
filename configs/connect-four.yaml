extends: tictactoe
total_steps: 1e6
gamma: 0.97  # a quick win leaves the opponent fewer chances
entropy_weight: 0.05
lr: 2e-3
