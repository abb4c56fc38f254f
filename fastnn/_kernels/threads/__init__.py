"""The thread pool, and the pacing and timing of passes."""
