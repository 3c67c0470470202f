"""Numbers, phrases and tables, as people read them."""
