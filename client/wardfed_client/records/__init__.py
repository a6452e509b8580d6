"""The site's own records, without those who opted out."""
