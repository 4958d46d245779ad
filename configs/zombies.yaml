# A kill pays only the killer, so unshared, the archers leave their line to take each other's.
extends: pettingzoo
team_reward: 1
