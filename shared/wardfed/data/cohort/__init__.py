"""From events to a study's cohort and its labels."""
