"""Importing this imports the product's modules, for `preloaded` to fork from."""

import gc
import importlib
import pkgutil

# dom0 has no simulator, and the service is always started by systemd.
_LEFT_OUT = ("agent.__main__", "agent.service", "agent.cli.commands.daemon")


def _import_all(name):
    module = importlib.import_module(name)
    for child in pkgutil.iter_modules(getattr(module, "__path__", []), f"{name}."):
        if child.name not in _LEFT_OUT:
            _import_all(child.name)


_import_all("agent")
# A collection in a fork would touch, and so copy, every page.
gc.freeze()
