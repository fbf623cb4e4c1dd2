"""Follow a fit through time: nightly jobs, and which commit or release changed it."""
