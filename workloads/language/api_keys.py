"""Which server gets which API key. The user's environment decides, since a study file may be someone else's."""

import os
import re

from cbm.errors import InputError
from search_spaces.study_file.sections import OPENAI_KEY, Endpoint

_OPENAI = re.compile(r"https://([a-z]+\.)?api\.openai\.com/v1")


def is_meant_for(variable: str, address: str) -> bool:
    """Whether the variable's key may go to this address: `VARIABLE_ENDPOINT` lists it, or both are OpenAI's own."""
    listed = os.environ.get(f"{variable}_ENDPOINT", "").replace(",", " ").split()
    own = variable == OPENAI_KEY and _OPENAI.fullmatch(address)
    return bool(own) or address in (one.rstrip("/") for one in listed)


def api_key(endpoint: Endpoint) -> str:
    """The key to send to an endpoint, or "" for none.

    Raises InputError if the study names a variable whose key is not meant for its endpoint. OpenAI's variable is only
    the default, so a server that it is not meant for is asked without a key.
    """
    variable = endpoint.api_key_variable
    key = os.environ.get(variable, "").strip()
    if key and not is_meant_for(variable, endpoint.endpoint):
        if variable == OPENAI_KEY:
            return ""
        raise InputError(
            f"api_key_variable asks to send {variable} to {endpoint.endpoint}. If that key is meant for that server, "
            f"set the environment variable {variable}_ENDPOINT to its address. Nothing has been sent."
        )
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{variable} holds characters that no key has. Set it again.")
    return key


def key_remedy(endpoint: Endpoint) -> str:
    """What to do about a server that refuses a request for its key."""
    variable = endpoint.api_key_variable
    if is_meant_for(variable, endpoint.endpoint):
        return f"Set {variable} to a valid one."
    return (
        "It was sent none. Put this server's own key in an environment variable such as MY_KEY, put its address in "
        "MY_KEY_ENDPOINT, and give `api_key_variable: MY_KEY`."
    )
