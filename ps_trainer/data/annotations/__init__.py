"""Files that annotate a long recording: ELAN's, Praat's and subtitles. Each format's module reads and writes it."""
