"""Features that a setting adds to an algorithm, such as curiosity, hindsight, symmetry or a cost limit."""
