"""Ensembles of any Keras model: training them stacked, and checking them."""
