"""What is wrong with some records for a study. It all stays at the site."""
