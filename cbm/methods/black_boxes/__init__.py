"""The methods whose models have no bottleneck."""
