"""The site service. It runs beside the records, and is the only way out for anything computed from them."""
