"""What every other part uses: the clock, units, text, files and errors."""
