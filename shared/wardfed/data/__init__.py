"""From a site's records to a model's inputs: readers, events, cohort, features."""
