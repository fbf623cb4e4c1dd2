"""The reference: one replica at a time, with stock Keras parts. Start reading at `fit.py`."""
