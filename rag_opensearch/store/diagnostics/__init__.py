"""The requests behind `doctor`. Only those in `repairs` change anything."""
