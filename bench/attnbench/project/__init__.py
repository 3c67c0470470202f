"""A user's repository: its settings, git, checkouts, builds, and what `init` writes."""
