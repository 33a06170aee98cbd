"""Commands and flag spellings."""
