"""The .unikprof stream: what is in it, writing it and reading it."""
