"""Error analysis: what a recogniser gets wrong, and how sure its rates are."""
