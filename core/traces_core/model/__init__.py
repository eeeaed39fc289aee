"""Records, dispatches, results and statistics. No I/O and no clock."""
