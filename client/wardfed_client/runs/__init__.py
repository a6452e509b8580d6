"""The site's part in one run."""
