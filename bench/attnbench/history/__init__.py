"""Results as series across commits, and where they changed."""
