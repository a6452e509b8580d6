"""What a record means, decided once for all formats."""
