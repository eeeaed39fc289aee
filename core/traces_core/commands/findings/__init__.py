"""The findings at the top of `report`. None contains task text, a path or a filter value."""
