"""One small reader for each kind of file. They run in a child process."""
