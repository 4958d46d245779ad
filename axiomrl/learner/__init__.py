"""The learner's loop, and the trainers of one policy and of several."""
