"""What the sources for agent CLIs share: session events, and the dispatch builder."""
