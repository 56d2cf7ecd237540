"""Views, rearrangements and questions about shapes."""
