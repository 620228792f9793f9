"""What every method shares: the history that it reads, its context, and the engine that runs it."""
