"""Read the training log of any program, compare two logs, and inspect one."""
