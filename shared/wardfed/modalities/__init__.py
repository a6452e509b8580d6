"""The kinds of input that a study can read, each behind `Modality`."""
