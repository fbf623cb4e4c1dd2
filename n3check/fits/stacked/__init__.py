"""Train all replicas in one model. Every weight leads with the replica axis."""
