"""The last layers of a policy, which turn features into actions or values."""
