"""Claude Code: the paths of its transcripts, and their parser."""
