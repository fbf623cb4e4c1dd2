"""Compare two of n3fit's output folders, without n3fit."""
