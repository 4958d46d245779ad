"""An env's spaces as flat arrays, and which policy plays which agent."""
