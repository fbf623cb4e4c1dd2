"""Run each side in a process of its own. Only those processes import Keras."""
