"""The stored truth: append-only records, and the form that asv sees them in."""
