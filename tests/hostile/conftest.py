from tests.agent.cli.conftest import agent

__all__ = ["agent"]
