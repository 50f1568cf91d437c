"""One worker's job, as plain calls: datasets, shards, encoders, the feature store and one trial."""

__all__: list[str] = []
