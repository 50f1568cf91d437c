"""A scripted OpenAI-compatible server on loopback."""

import base64
import io
import json
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler

from PIL import Image
from servers import in_thread


@dataclass
class Asked:
    text: str
    images: list
    body: dict
    key: str
    time: float
    headers: dict


@dataclass
class Chat:
    url: str = ""
    asked: list = field(default_factory=list)
    at_once: int = 0
    most_at_once: int = 0


@contextmanager
def chat_server(script):
    """`script(asked)` gives a text, a choice's fields, or a status with its headers and body."""
    chat, lock = Chat(), threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            content = body["messages"][0]["content"]
            *pictures, text = [{"text": content}] if isinstance(content, str) else content
            images = [
                Image.open(io.BytesIO(base64.b64decode(p["image_url"]["url"].partition(",")[2]))) for p in pictures
            ]
            asked = Asked(
                text["text"], images, body, self.headers["Authorization"], time.monotonic(), dict(self.headers)
            )
            with lock:
                chat.asked.append(asked)
                chat.at_once += 1
                chat.most_at_once = max(chat.most_at_once, chat.at_once)
            answer = script(asked)
            with lock:
                chat.at_once -= 1
            answer = {"message": {"content": answer}} if isinstance(answer, str) else answer
            status, headers, reply = (
                answer if isinstance(answer, tuple) else (200, {}, {"choices": [{"finish_reason": "stop"} | answer]})
            )
            self.send_response(status)
            for name, value in ({"Content-Type": "application/json"} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

    with in_thread(Handler) as address:
        chat.url = f"{address}/v1"
        yield chat
