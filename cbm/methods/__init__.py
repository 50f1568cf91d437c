"""Every method, by the name that studies use."""

from importlib import import_module

from cbm.configs import CONFIGS
from cbm.interface import Method

METHODS: dict[str, Method] = {name: import_module(f"{__name__}.{name.replace('-', '_')}").METHOD for name in CONFIGS}
