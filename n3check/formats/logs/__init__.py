"""Read the training log of any program."""
