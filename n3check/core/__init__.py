"""What every part agrees on: errors, limits, jobs, results and the interfaces of a fit."""
