"""A small Keras fit with minibatches and dropout, which a runcard selects with `n3check.fit`."""
