"""What every part agrees on: errors, jobs, traces and the interface of a fit."""
