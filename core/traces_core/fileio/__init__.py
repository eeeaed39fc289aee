"""Following files that other programs write."""
