"""Files of named arrays, whose rows are read when they are needed."""
