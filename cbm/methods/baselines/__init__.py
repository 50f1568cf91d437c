"""The other concept bottlenecks, which the two papers compare with."""
