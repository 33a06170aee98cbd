"""One reader for each layout of a corpus. `data.manifest` recognises which is needed."""
