"""Decide whether numbers agree. Pure NumPy: nothing here trains."""
