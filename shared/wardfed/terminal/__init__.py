"""What every member's commands share."""
