"""Everything above the sources that is specific to the /do router toolkit."""
