"""One module for each format. A reader only says which rows are which; `ingest` parses and maps them."""
