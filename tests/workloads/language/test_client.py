import threading

import pytest
from chat import chat_server
from servers import SECRET

import orchestration
from cbm.errors import InputError, Unavailable
from search_spaces.study_file.sections import Endpoint, Judge
from workloads.language.answers import concepts_in, verdict
from workloads.language.api_keys import api_key
from workloads.language.client import Answer, LanguageModel, Question
from workloads.language.judgements import judge_exams
from workloads.storage import digest


def ask(home, chat, texts, **keys):
    model = LanguageModel(home, Endpoint(**{"endpoint": chat.url, "model": "m"} | keys), "language_model")
    return [answer.text for answer in model.ask([Question(text) for text in texts], lambda count: None).values()]


def test_requests_are_concurrent_but_bounded_and_never_paid_twice(home, monkeypatch):
    monkeypatch.setenv("MY_KEY", SECRET)
    together = threading.Barrier(3, timeout=30)
    with chat_server(lambda asked: [together.wait(), asked.text.upper()][1]) as chat:
        monkeypatch.setenv("MY_KEY_ENDPOINT", f"http://127.0.0.1:1/v1, {chat.url}/")
        assert ask(home, chat, "abcdefa", concurrency=3, api_key_variable="MY_KEY") == list("ABCDEF")
        assert ask(home, chat, "fa", max_requests=0) == ["F", "A"]
        assert (len(chat.asked), chat.most_at_once, chat.asked[0].key) == (6, 3, f"Bearer {SECRET}")
        with pytest.raises(InputError, match=r"language_model\.max_requests is 5, and this run would make 6"):
            ask(home, chat, "abcdef", model="other", max_requests=5)
        assert len(chat.asked) == 6
    assert not any(SECRET in file.read_text() for file in home.root.rglob("*.json"))


@pytest.mark.parametrize("keys", [{}, {"api_key_variable": "OPENAI_API_KEY"}])
def test_another_server_is_sent_nothing_of_an_openai_account(home, monkeypatch, keys):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", SECRET)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"Authorization: Bearer {SECRET}\nX-Gateway: {SECRET}")
    with chat_server(lambda asked: "fur" if asked.text == "a" else (401, {}, {})) as chat:
        assert ask(home, chat, "a", **keys) == ["fur"]
        with pytest.raises(InputError, match=r"It was sent none.*MY_KEY_ENDPOINT"):
            ask(home, chat, "b", **keys)
    assert [SECRET in str(asked.headers) for asked in chat.asked] == [False, False]


def test_a_study_alone_cannot_send_a_variable_and_is_refused_before_any_work(home, dataset, monkeypatch):
    monkeypatch.setenv("MY_KEY", SECRET)
    with chat_server(lambda asked: "yes") as chat:
        monkeypatch.setenv("MY_KEY_ENDPOINT", f"{chat.url}/another")
        judge = {"endpoint": chat.url, "model": "m", "api_key_variable": "MY_KEY"}
        study = {"name": "s", "datasets": {"d": dataset}, "methods": {"pcbm": {}}, "metrics": ["cc"], "judge": judge}
        with pytest.raises(InputError, match=r"asks to send MY_KEY to .* MY_KEY_ENDPOINT"):
            ask(home, chat, "a", api_key_variable="MY_KEY")
        with pytest.raises(InputError, match="asks to send MY_KEY"):
            orchestration.run(study | {"encoder": "local-dir:never-read"}, home.root)
    assert (chat.asked, home.names("shards")) == ([], [])


@pytest.mark.parametrize(
    ("address", "gets_it"),
    [
        ("https://api.openai.com/v1/", True),
        ("https://eu.api.openai.com/v1", True),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com.example.org/v1", False),
        ("https://example.org/api.openai.com/v1", False),
    ],
)
def test_openais_key_is_chosen_for_openai_over_https_alone(monkeypatch, address, gets_it):
    """No request is made here."""
    monkeypatch.setenv("OPENAI_API_KEY", SECRET)
    assert api_key(Endpoint(endpoint=address, model="m")) == (SECRET if gets_it else "")


def test_judgements_keep_their_names():
    judge = Judge(endpoint="http://127.0.0.1:1/v1", model="m", text_model="t", retries=1)
    asked = {"endpoint": judge.endpoint, "images": 100, "max_tokens": 16, "temperature": 0.0}
    expected = digest(asked | {"cc_prompt": judge.cc_prompt}, "t")
    assert [(exam.name, exam.source) for exam in judge_exams(judge, ["cc"])] == [("cc", expected)]


def ollama(body):
    return None


def reasoning_model(body):
    said = "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
    return "max_tokens" in body and (400, {}, {"error": {"message": said, "param": "max_tokens"}})


def gemini(body):
    said = 'Invalid JSON payload received. Unknown name "seed": Cannot find field.'
    return "seed" in body and (400, {}, [{"error": {"code": 400, "message": said}}])


@pytest.mark.parametrize(
    ("server", "options", "requests"),
    [
        (ollama, {"max_tokens": 7, "seed": 0}, 3),
        (reasoning_model, {"max_completion_tokens": 7, "seed": 0}, 4),
        (gemini, {"max_tokens": 7}, 4),
    ],
)
def test_each_server_gets_the_options_that_it_heeds_and_answers_keep_their_names(
    home, caplog, server, options, requests
):
    with chat_server(lambda asked: server(asked.body) or "fur") as chat:
        assert ask(home, chat, "abc", max_tokens=7, concurrency=1) == ["fur"] * 3
    assert len(chat.asked) == requests
    assert chat.asked[-1].body == {"model": "m", "messages": [{"role": "user", "content": "c"}], **options}
    assert caplog.text.count("takes no seed") == (server is gemini)
    assert home.exists(f"answers/{digest(chat.url, 'm', 7, None, 'a', (), 0)}.json")


def test_it_backs_off_and_honours_retry_after(home):
    answers = [(429, {"Retry-After": "1.5"}, {}), (503, {}, {}), "fur"]
    with chat_server(lambda asked: answers.pop(0)) as chat:
        assert ask(home, chat, "a") == ["fur"]
    first, second, third = (asked.time for asked in chat.asked)
    assert second - first >= 1.5 and third - second >= 0.5


@pytest.mark.parametrize(
    ("answer", "kind", "message"),
    [
        ((500, {"Retry-After": "0.01"}, {"error": {"message": SECRET}}), Unavailable, "still fails after 2 retries"),
        ((401, {}, {"error": {"message": SECRET[:9]}}), InputError, "Set OPENAI_API_KEY"),
        ((404, {}, {"error": {"message": "no such model"}}), InputError, "no such model"),
        ((400, {}, {"error": {"message": "max_tokens is too large for seed-1"}}), InputError, "is too large"),
        ((400, {}, [{"error": {"message": f"{SECRET} has no such model"}}]), InputError, "no such model"),
        ((307, {"Location": "/elsewhere"}, {}), InputError, "refuses the request"),
        ((200, {}, {"choices": []}), InputError, "does not answer as a chat server"),
        ((200, {"Content-Type": "text/html"}, "<html>"), InputError, "does not answer as a chat server"),
    ],
)
def test_a_failure_is_named_without_the_key_and_earlier_answers_are_kept(home, monkeypatch, answer, kind, message):
    monkeypatch.setenv("OPENAI_API_KEY", SECRET)
    with chat_server(lambda asked: "fur" if asked.text == "a" else answer) as chat:
        monkeypatch.setenv("OPENAI_API_KEY_ENDPOINT", chat.url)
        with pytest.raises(kind, match=message) as error:
            ask(home, chat, "ab", concurrency=1, retries=2)
        assert SECRET[:9] not in str(error.value)
        assert ask(home, chat, "a", max_requests=0) == ["fur"]
    assert len(chat.asked) == (4 if kind is Unavailable else 2)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "Sure! Here you go:\n\n- 4 legs\n* **Brown** fur.\n• a tail\n\nHope that helps!",
            ["4 legs", "Brown fur", "a tail"],
        ),
        ("1. 4 legs\n2) 3.5 inch beak\n(3) 2-tone coat\n10.spots", ["4 legs", "3.5 inch beak", "2-tone coat", "spots"]),
        ("4 legs\n3.5 inch beak\nI hope this helps.", ["4 legs", "3.5 inch beak"]),
        ("Here:\n```text\nfur\nwhiskers\n```\nAnything else?", ["fur", "whiskers"]),
        ('```json\n{"concepts": ["fur", "a \\"long\\" tail"]}\n```', ["fur", 'a "long" tail']),
        ("Features: fur, whiskers; 4 legs.", ["fur", "whiskers", "4 legs"]),
        ("<think>- hmm</think>\n**Body:**\n- fur\n- " + "x" * 40, ["fur"]),
        ("I'm sorry, but I can't help with that.", []),
        ("", []),
        ("The text does not describe its appearance.", []),
        ("As a language model, I cannot see images.", []),
        ("- None", []),
        ("1. **Colour**\n   - brown fur", ["brown fur"]),
        (
            'Here you go:\n{"class": "cat", "concepts": ["fur", "a [bent] tail"], "sure": "yes"}',
            ["fur", "a [bent] tail"],
        ),
        ("hmm</think>4 legs\n2 - 3 stripes\n\nWould you like more?", ["4 legs", "2 - 3 stripes"]),
    ],
)
def test_concepts_are_read_out_of_lists_fences_and_chatter(text, expected):
    assert concepts_in(Answer(text=text, ending="whole"), 35) == expected


@pytest.mark.parametrize("text", ["- fur\n- whis", "- fur\n-", "fur, whis", '["fur", "whis', "```\nfur\nwhis", "fur\n"])
def test_a_cut_off_answer_loses_only_its_unfinished_concept(text):
    assert concepts_in(Answer(text=text, ending="cut off"), 35) == ["fur"]


def test_only_a_plain_yes_or_no_is_a_verdict():
    expected = dict.fromkeys(["Yes", "yes.", "**Yes**, there is no doubt", "Answer: YES", "Yes\nIt has"], True)
    expected |= dict.fromkeys(["No", "no, it is not", "No, it isn’t.", "<think>yes</think>No."], False)
    expected |= dict.fromkeys(
        [
            "",
            "No idea",
            "No, I cannot see the image.",
            "No, I can’t see the image.",
            "No. I’m unable to help with that.",
            "Yes and no",
            "yes/no",
            "Yes, no.",
            "Nothing",
            "Maybe yes",
            "Yesterday",
        ]
    )
    assert {text: verdict(Answer(text=text, ending="whole")) for text in expected} == expected
    assert verdict(Answer(text="No.", ending="refused")) is None
