extends: base
total_steps: 5e6
rnn: transformer
critic: shared
hidden: [64]
activation: relu
