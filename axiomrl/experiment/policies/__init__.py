"""The policies that one learner trains, and the coaches that act between its updates."""
