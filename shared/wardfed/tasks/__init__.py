"""The kinds of outcome that a study can predict, each behind `Task`."""
