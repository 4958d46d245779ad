"""The symmetry of a stored run. An edit of this file or of envs.py would change that run's task."""


def mirror_drift(observation, action):
    return observation * observation.new_tensor([-1, 1, 1, 1]), -action
