"""Putting questions to an OpenAI-compatible server. Each answer is stored in the home, and never paid for twice."""

import base64
import io
import logging
import re
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from PIL import Image

from cbm.errors import InputError, Unavailable
from search_spaces.study_file.sections import OPENAI_KEY, Endpoint
from workloads.language.api_keys import api_key, is_meant_for, key_remedy
from workloads.storage import Home, Value, digest

log = logging.getLogger(__name__)

_SIDES = (224, 512)
"""The range of the longer side at which an image is sent."""
_REFUSALS = {"max_tokens": "max_completion_tokens", "seed": "seed"}
"""The options that a server may refuse, each with the word by which its error says so."""
_PLAIN_HEADERS = {"host", "accept", "accept-encoding", "connection", "content-length", "content-type", "user-agent"}


@dataclass(frozen=True)
class Question:
    text: str
    images: tuple[str, ...] = ()
    """The SHA-256 of each image, so that a stored answer is found without reading the images."""
    turn: int = 0
    """A number that tells repeats of the same question apart."""
    load: Callable[[], Sequence[Image.Image]] = field(default=list, compare=False)


class Answer(Value):
    FORMAT = "answer"
    text: str
    ending: Literal["whole", "cut off", "refused"]


def filled(prompt: str, values: Mapping[str, object]) -> str:
    """Fill a prompt's {placeholders}, in one pass so that braces in a user's text stay as they are."""
    return re.sub(r"\{(\w+)\}", lambda found: str(values.get(found[1], found[0])), prompt)


def requests_to(endpoint: Endpoint, count: int) -> str:
    """A number of requests in words, for a plan."""
    over = f", which is over its max_requests of {endpoint.max_requests:,}" if count > endpoint.max_requests else ""
    return f"{count:,} requests to {endpoint.model} at {endpoint.endpoint}{over}"


class LanguageModel:
    def __init__(self, home: Home, endpoint: Endpoint, key: str) -> None:
        """Set up a client. `key` is the study file's key for this endpoint, which error messages quote."""
        self.endpoint, self._home, self._key = endpoint, home, key
        self._for_answers, self._spent = endpoint.for_answers(), 0
        self._refused: set[tuple[str, str]] = set()
        """Each model and option that the server has refused for it."""
        self._noting = threading.Lock()

    def unanswered(self, questions: Iterable[Question], model: str | None = None) -> list[Question]:
        return [q for q in dict.fromkeys(questions) if self._file(q, model) not in self._stored]

    def afford(self, requests: int) -> None:
        if self._spent + requests > self.endpoint.max_requests:
            raise InputError(
                f"{self._key}.max_requests is {self.endpoint.max_requests:,}, and this run would make "
                f"{self._spent + requests:,}. Raise it if that is meant. Earlier answers are kept."
            )

    def ask(
        self, questions: Sequence[Question], advance: Callable[[int], None], model: str | None = None
    ) -> dict[Question, Answer]:
        """The answer to each question, from the home or else the server. Calls `advance` for each request made."""
        new = self.unanswered(questions, model)
        self.afford(len(new))
        self._spent += len(new)
        if new:
            with self._client() as client, ThreadPoolExecutor(self.endpoint.concurrency) as pool:
                try:
                    for request in as_completed([pool.submit(self._request, client, q, model) for q in new]):
                        request.result()
                        advance(1)
                finally:
                    pool.shutdown(cancel_futures=True)
        distinct = list(dict.fromkeys(questions))
        return dict(zip(distinct, self._home.read_all([self._file(q, model) for q in distinct], Answer), strict=True))

    @cached_property
    def _stored(self) -> set[str]:
        return set(self._home.names("answers"))

    def _file(self, question: Question, model: str | None) -> str:
        asked = self._for_answers | {"model": model or self.endpoint.model}
        return f"answers/{digest(*asked.values(), question.text, question.images, question.turn)}.json"

    def _client(self) -> Any:
        """An OpenAI client for the endpoint. It backs off on 429 and 5xx, and honours Retry-After."""
        import openai

        key = api_key(self.endpoint) or "none"

        def without_account(request: Any) -> None:
            """Drop the headers that openai makes of OPENAI_ORG_ID, OPENAI_CUSTOM_HEADERS and their like."""
            for name in request.headers.keys() - _PLAIN_HEADERS:
                del request.headers[name]
            request.headers["Authorization"] = f"Bearer {key}"

        hooks = [] if is_meant_for(OPENAI_KEY, self.endpoint.endpoint) else [without_account]
        return openai.OpenAI(
            base_url=self.endpoint.endpoint,
            api_key=key,
            timeout=self.endpoint.timeout_seconds,
            max_retries=self.endpoint.retries,
            # A redirect would send the images somewhere that the user has not named.
            http_client=openai.DefaultHttpxClient(follow_redirects=False, event_hooks={"request": hooks}),
        )

    def _request(self, client: Any, question: Question, model: str | None) -> None:
        import openai

        given, pictures = self.endpoint, [{"type": "image_url", "image_url": {"url": _url(i)}} for i in question.load()]
        content = [*pictures, {"type": "text", "text": question.text}] if pictures else question.text
        try:
            (choice, *_) = self._completion(client, model or given.model, content, question.turn).choices
            refused = choice.finish_reason == "content_filter" or choice.message.refusal
            text = (choice.message.content or "").encode(errors="replace").decode()
            answer = Answer(
                text=text, ending="refused" if refused else "cut off" if choice.finish_reason == "length" else "whole"
            )
        except openai.APIError as error:
            if error.code not in ("content_filter", "content_policy_violation"):
                raise self._failure(error, bool(pictures)) from None
            answer = Answer(text="", ending="refused")
        except (AttributeError, TypeError, ValueError):
            raise InputError(f"{given.endpoint} does not answer as a chat server does. Does it lack /v1?") from None
        self._home.write(self._file(question, model), answer)
        self._stored.add(self._file(question, model))

    def _completion(self, client: Any, model: str, content: Any, seed: int) -> Any:
        """Make a request, and make it again without an option that the server refuses.

        Ollama ignores `max_completion_tokens`, OpenAI's reasoning models demand it, and OpenAI refuses it beside
        `max_tokens`. So `max_tokens` goes first, since only its failure can be seen. Gemini refuses `seed`.
        """
        import openai

        given = self.endpoint
        while True:
            limit = "max_completion_tokens" if (model, "max_tokens") in self._refused else "max_tokens"
            options: dict[str, Any] = {limit: given.max_tokens}
            options |= {} if (model, "seed") in self._refused else {"seed": seed}
            options |= {} if given.temperature is None else {"temperature": given.temperature}
            try:
                messages = [{"role": "user", "content": content}]
                return client.chat.completions.create(model=model, messages=messages, **options)
            except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
                said = re.findall(r"[\w-]+", str(error.body))
                refused = {(model, name) for name, sign in _REFUSALS.items() if name in options and sign in said}
                if not refused:
                    raise
                with self._noting:
                    if (model, "seed") in refused - self._refused:
                        log.warning("%s takes no seed for %s, so it is asked without one.", given.endpoint, model)
                    self._refused |= refused

    def _failure(self, error: Any, with_images: bool) -> Exception:
        given, status = self.endpoint, getattr(error, "status_code", None)
        if status in (401, 403):  # Such an answer may quote the key.
            return InputError(f"{given.endpoint} refuses the key ({status}). {key_remedy(given)}")
        # openai leaves out of its message a body that is a list, as Gemini's is.
        whole = f"{error} {error.body}" if isinstance(error.body, list) else str(error)
        said = " ".join(whole.replace(api_key(given) or "\0", "***").split())[:300]
        if status is None or status in (408, 429) or status >= 500:
            return Unavailable(
                f"{given.endpoint} still fails after {given.retries} retries ({said}). Its answers are kept."
            )
        sees = ", and that the model takes images" if with_images else ""
        return InputError(
            f"{given.endpoint} refuses the request ({said}). Check {self._key}'s endpoint and model{sees}."
        )


def _url(image: Image.Image) -> str:
    scale, data = min(_SIDES[1], max(_SIDES[0], *image.size)) / max(image.size), io.BytesIO()
    width, height = (max(1, round(scale * side)) for side in image.size)
    image.resize((width, height), Image.Resampling.BICUBIC).save(data, "JPEG", quality=90)
    return f"data:image/jpeg;base64,{base64.b64encode(data.getvalue()).decode()}"
