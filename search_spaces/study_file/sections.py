"""The parts of a study that have keys of their own."""

from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

Text = Annotated[str, Field(min_length=1)]
Control = Literal["shuffled", "random-words"]
OPENAI_KEY = "OPENAI_API_KEY"


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)


class Resources(Section):
    """The keys that change speed, and results only by rounding. Any that is left out follows from the machines."""

    runner: Literal["auto", "ray", "in-process"] = "auto"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    encode_actors: int | None = Field(default=None, ge=1)
    encode_cpus: int | None = Field(default=None, ge=1)
    encode_gpus: float | None = Field(default=None, ge=0.01, le=1)
    encode_batch_size: int | None = Field(default=None, ge=1)
    encode_bfloat16: bool = False
    concurrent_trials: int | None = Field(default=None, ge=1)
    trial_cpus: int | None = Field(default=None, ge=1)
    trial_gpus: float | None = Field(default=None, ge=0, le=1)
    checkpoint_seconds: float | None = Field(default=None, ge=0)


class Secret(ValueError):
    """A refusal that must not quote the value."""


def _address(url: str) -> str:
    if "@" in url or "?" in url:
        raise Secret("it should hold no password or query. A key comes from the environment alone")
    if urlsplit(url).scheme not in ("http", "https") or not urlsplit(url).hostname or urlsplit(url).port == 0:
        raise ValueError("it should be an address such as https://api.openai.com/v1 or http://127.0.0.1:8080/v1")
    return url.rstrip("/")


def _variable(name: str) -> str:
    if not (name.isidentifier() and name.isupper()):
        raise Secret("it should be the name of an environment variable, in capitals, and not the key itself")
    return name


def _holding(*placeholders: str) -> AfterValidator:
    def check(prompt: str) -> str:
        if absent := [placeholder for placeholder in placeholders if placeholder not in prompt]:
            raise ValueError(f"the prompt needs {absent[0]} where that goes")
        return prompt

    return AfterValidator(check)


class Endpoint(Section):
    """A server that speaks OpenAI's chat protocol. There is no default one."""

    endpoint: Annotated[str, AfterValidator(_address)]
    model: Text
    api_key_variable: Annotated[str, AfterValidator(_variable)] = OPENAI_KEY
    max_requests: int = Field(default=5000, ge=0)
    concurrency: int = Field(default=8, ge=1, le=256)
    max_tokens: int = Field(default=512, ge=1)
    temperature: float | None = Field(default=None, ge=0)
    timeout_seconds: float = Field(default=120, gt=0)
    retries: int = Field(default=6, ge=0)

    def for_answers(self) -> dict[str, Any]:
        """The keys that an answer depends on. Those that only say how to reach the server are left out."""
        reaching = {"api_key_variable", "max_requests", "concurrency", "timeout_seconds", "retries"}
        return self.model_dump(include=Endpoint.model_fields.keys() - reaching)


class Judge(Endpoint):
    temperature: float | None = Field(default=0.0, ge=0)
    max_tokens: int = Field(default=16, ge=1)
    text_model: Text | None = None
    """The model that judges CC. By default it is `model`."""
    images: int = Field(default=100, ge=2)
    cdr_prompt: Annotated[str, _holding("{concept}")] = (
        'Look at the image. Is this true of what it shows: "{concept}"? Answer with one word, yes or no.'
    )
    cc_prompt: Annotated[str, _holding("{concept}", "{class}")] = (
        'Is "{concept}" relevant to recognising this in a picture: {class}? Answer with one word, yes or no.'
    )


Way = Literal["images", "knowledge", "names", "words"]


class Generation(Section):
    generate: Way
    per_class: int = Field(default=10, ge=1, le=1000)
    """How many concepts each request asks for, or each class takes from the words."""
    exemplars: Literal["diverse", "random"] = "diverse"
    knowledge: Text | None = None
    prompt: Annotated[str, _holding("{class}")] | None = None
    max_characters: int | None = Field(default=None, ge=1)
    """Longer answers are dropped. None is 35 from images, as PS-CBM's authors have it, and otherwise 80."""
    passage_characters: int = Field(default=6000, ge=100)
    attempts: int = Field(default=3, ge=1)
    """How many times a question is asked before an answer without concepts is accepted."""

    @model_validator(mode="after")
    def _has_its_knowledge(self) -> Self:
        if (self.generate == "knowledge") != bool(self.knowledge):
            raise ValueError("`generate: knowledge` and a `knowledge` folder or file go together")
        if self.knowledge and self.prompt and "{knowledge}" not in self.prompt:
            raise ValueError("the prompt needs {knowledge} where that goes")
        return self
