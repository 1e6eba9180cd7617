"""Physical values with limits or heavy tails: choosing, tuning and undoing their transforms."""
