"""The rules, an alert's lifecycle, mutes and channels."""
