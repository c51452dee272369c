"""Speed, memory and safety."""
