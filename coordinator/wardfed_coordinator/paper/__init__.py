"""What a manuscript needs of a run: its tables and plots as files, its methods, and its model."""
