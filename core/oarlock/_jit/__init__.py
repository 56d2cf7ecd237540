"""Running eager functions as plans."""
