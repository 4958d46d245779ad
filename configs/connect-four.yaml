extends: tictactoe
total_steps: 5e5
gamma: 0.9  # a quick win leaves the opponent fewer chances
entropy_weight: 0.4  # with less, it meets too few positions to see the threats of a careless player
minibatches: 4
lr: 4e-3
opponent_share: 0.2
