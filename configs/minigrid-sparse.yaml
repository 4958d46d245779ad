# For tasks whose goal random play never finds; add --curiosity rnd. Tuned on MultiRoom-N4-S5.
extends: minigrid
gamma: 0.97
epochs: 4
hidden: [128, 128]
activation: relu
lr_schedule: constant
