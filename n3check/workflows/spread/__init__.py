"""Measure how results vary over seeds, and whether settings differ by more than that."""
