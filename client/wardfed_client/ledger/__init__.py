"""The site's signed record of what it agreed to, spent and sent."""
