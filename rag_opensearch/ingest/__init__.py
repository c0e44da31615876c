"""From files and Documents to stored passages."""
