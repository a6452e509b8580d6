"""How figures are named and written, on a terminal and in a report."""
