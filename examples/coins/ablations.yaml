# axiomrl sweep ablations.yaml
seeds: [1, 2]
metric: eval/info/success
settings:
  env: coins.py:Coins
  total_steps: 100_000
  eval_every: 100_000
  eval_episodes: 200
  serial: true
variants:
  MLP: {}
  Deep Sets: {encoder: set}
grid:
  env_kwargs.coins: [4]
