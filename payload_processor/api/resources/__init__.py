"""What a plugin reads from outside the config, and how it loads that while serving."""
