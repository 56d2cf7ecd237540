"""Every op, declared once and grouped by family."""
