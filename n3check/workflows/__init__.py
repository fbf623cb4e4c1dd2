"""What is built on the driver or stands beside it: the Python API, and commands of many runs."""
