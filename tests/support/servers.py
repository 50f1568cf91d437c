"""The servers that tests start, all on loopback."""

import http.client
import logging
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
import uuid
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest

SECRET = "s3cret-of-the-tests"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def program(name):
    """CI sets the variable, so that a missing program fails there."""
    if not (found := shutil.which(name)):
        (pytest.fail if os.environ.get("CBMLAB_TEST_STRICT") else pytest.skip)(
            f"{name} is missing: .ci/run shows how to install it"
        )
    return found


def wait_until(condition, seconds=240, why=lambda: "", pause=0.1):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, why()
        time.sleep(pause)
    return found


def answers(url):
    with suppress(OSError), urllib.request.urlopen(url, timeout=5):
        return True
    return False


def listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
        return True
    return False


def end(processes):
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


@contextmanager
def running(command, ready, **options):
    with tempfile.TemporaryFile("w+") as log:

        def said():
            log.seek(0)
            return log.read()[-3000:]

        process = psutil.Popen([*map(str, command)], stdout=log, stderr=log, **options)
        try:
            wait_until(lambda: process.poll() is not None or ready(), why=said)
            assert process.poll() is None, said()
            yield process
        finally:
            with suppress(psutil.Error):
                end([*process.children(recursive=True), process])
            process.wait()


@contextmanager
def in_thread(handler):
    class Quiet(handler):
        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Quiet) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def faulty(upstream, fault):
    """A proxy. `fault(method, path)` gives None, a status to answer with, "cut" for half a body, or "mute" for none."""

    class Proxy(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def relay(self):
            body, wrong = self.rfile.read(int(self.headers["Content-Length"] or 0)), fault(self.command, self.path)
            self.close_connection = True
            if isinstance(wrong, int):
                content = b"<Error><Code>SlowDown</Code></Error>"
                status, headers = wrong, [("Content-Length", str(len(content)))]
            else:
                connection = http.client.HTTPConnection(upstream.removeprefix("http://"))
                passed = {name: value for name, value in self.headers.items() if name != "Expect"}
                connection.request(self.command, self.path, body, passed)
                answer = connection.getresponse()
                status, headers, content = answer.status, answer.getheaders(), answer.read()
                connection.close()
            if wrong != "mute":
                self.send_response_only(status)
                for name, value in headers:
                    if name.lower() not in ("transfer-encoding", "connection"):
                        self.send_header(name, value)
                self.send_header("Connection", "close")
                self.end_headers()
                self.wfile.write(content[: len(content) // 2] if wrong == "cut" else content)

        do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = do_PATCH = relay

    with in_thread(Proxy) as address:
        yield address


def s3_variables(endpoint):
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "tests",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


def new_bucket():
    import boto3

    assert os.environ["AWS_ENDPOINT_URL"].startswith("http://127.0.0.1:")
    name = f"b{uuid.uuid4().hex[:12]}"
    boto3.Session().client("s3").create_bucket(Bucket=name)
    return f"s3://{name}"


def upload(folder, address):
    from workloads.storage.places import place

    for file in folder.rglob("*"):
        if file.is_file():
            (place(address) / file.relative_to(folder).as_posix()).write_bytes(file.read_bytes())
    return address


@contextmanager
def moto_server():
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    finally:
        server.stop()


@contextmanager
def seaweed_server(folder):
    """On its default ports, so for a private network."""
    folder.mkdir()
    command = [program("weed"), "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"]
    command += ["-master.volumeSizeLimitMB=64", "-volume.max=50", "-volume.minFreeSpace=0", "-master.telemetry=false"]
    keys = {"AWS_ACCESS_KEY_ID": "tests", "AWS_SECRET_ACCESS_KEY": SECRET}
    with running(command, lambda: listens(8333), env=os.environ | keys, cwd=folder):
        yield "http://127.0.0.1:8333"


@contextmanager
def postgres_server():
    """It refuses to run as root, so it is shown another number for the same user."""
    port, programs = free_port(), Path(program("initdb")).parent
    user = ["unshare", "--user", "--map-user=65534", "--map-group=65534"] if os.geteuid() == 0 else []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(SECRET)
        made = [programs / "initdb", "-D", "data", "-U", "tests", "--pwfile=password", "-A", "scram-sha-256", "-N"]
        subprocess.run([*user, *made, "-E", "UTF8"], check=True, capture_output=True, cwd=folder)
        command = [*user, programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", folder, "-F"]
        ready = [programs / "pg_isready", "-qh", "127.0.0.1", "-p", str(port), "-U", "tests"]
        with running(command, lambda: not subprocess.call(ready), cwd=folder):
            yield f"postgresql+psycopg2://tests:{SECRET}@127.0.0.1:{port}/postgres"


@contextmanager
def mlflow_server(store, folder):
    port = free_port()
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", port, "--workers", 1]
    command += ["--backend-store-uri", store, "--artifacts-destination", folder / "artifacts"]
    options = {"env": os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}, "cwd": folder}
    with running(command, lambda: answers(f"http://127.0.0.1:{port}/health"), **options):
        yield f"http://127.0.0.1:{port}"
