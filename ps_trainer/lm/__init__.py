"""Building n-gram language models. tasks/asr decodes with them."""
