# The env pays only the killer. Without a shared reward, the archers leave their posts to steal kills.
extends: pettingzoo
team_reward: 1
