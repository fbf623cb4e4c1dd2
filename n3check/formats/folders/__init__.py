"""Read and write the output folder of n3fit, without n3fit."""
