"""The alert rules that apply to any source."""
