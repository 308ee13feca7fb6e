"""`python -m agent` is `unikprof-agent`."""

from agent.cli.main import main

main()
