"""The online and offline loops, and their parts."""
