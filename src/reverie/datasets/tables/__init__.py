"""From text, workbooks and arrays to named columns of numbers."""
