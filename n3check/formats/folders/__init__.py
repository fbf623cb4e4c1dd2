"""Read the output folder of n3fit, without n3fit."""
