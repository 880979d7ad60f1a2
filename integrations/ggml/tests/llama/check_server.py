"""llama-server gives stock's answers while requests join and leave its slots, turn after turn."""

import json
import random
import re
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.client import HTTPConnection

import harness
import models
from harness import FUSED, STOCK, TIMEOUT, WRONG
from layers import CONTEXT, SPECIAL, TOKENS

HOST = "127.0.0.1"
SLOTS, CONVERSATIONS = 4, 7


def ask(port, path, request=None):
    connection = HTTPConnection(HOST, port, timeout=TIMEOUT)
    connection.request("POST" if request else "GET", path, request and json.dumps(request))
    response = connection.getresponse()
    body = response.read().decode()
    connection.close()
    if response.status != 200:
        raise ConnectionError(f"{path}: {response.status} {body}")
    return body


def wait_until_ready(process, port):
    deadline = time.monotonic() + TIMEOUT
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(ConnectionError):
            return ask(port, "/health")
        time.sleep(0.02)
    raise AssertionError("llama-server did not start")


@contextmanager
def server(mode, model):
    with socket.create_server((HOST, 0)) as unused:
        port = unused.getsockname()[1]
    command = [f"{harness.LLAMA_BIN}/llama-server", *harness.OPTIONS, "--model", model]
    command += ["--host", HOST, "--port", str(port), "--metrics", "--parallel", str(SLOTS)]
    command += ["--ctx-size", str(CONTEXT), "--batch-size", "64", "--ubatch-size", "32"]
    log = model.with_name("server.log")
    with log.open("w") as output:
        process = subprocess.Popen(command, env=mode.environment(), stdout=output, stderr=output)
    try:
        wait_until_ready(process, port)
        yield port
        process.send_signal(signal.SIGTERM)
        process.wait(TIMEOUT)
    except BaseException:
        process.kill()
        print(log.read_text(errors="replace")[-3000:])
        raise
    mode.check(log.read_text(errors="replace"))


def converse(port, seed):
    """Three turns. The last takes back the end of the second answer."""
    choose = random.Random(seed)
    text, results, reused = [], [], 0
    for taken_back in (0, 0, 3):
        text = text[: len(text) - taken_back]
        text += choose.choices(range(len(SPECIAL), len(TOKENS)), k=choose.randint(5, 40))
        request = {"prompt": text, "n_predict": choose.randint(4, 30), "temperature": 0}
        request |= {"ignore_eos": True, "return_tokens": True, "n_probs": 1}
        answer = json.loads(ask(port, "/completion", request))
        text += answer["tokens"]
        reused += answer["timings"]["cache_n"]
        results.append(("tokens", answer["tokens"]))
        results.append(
            ("logprobs", [each["logprob"] for each in answer["completion_probabilities"]])
        )
    return results, reused


def answers(mode, model):
    with server(mode, model) as port:
        results, reused = converse(port, CONVERSATIONS)
        assert reused > 0, "no follow-up went on from a slot's state"
        with ThreadPoolExecutor(CONVERSATIONS) as pool:
            for more, _ in pool.map(lambda seed: converse(port, seed), range(CONVERSATIONS)):
                results += more
        busy = re.search(r"^llamacpp:n_busy_slots_per_decode (\S+)", ask(port, "/metrics"), re.M)
        assert float(busy[1]) > 1, "no two requests shared a batch"
    return results


if __name__ == "__main__":
    with harness.work_directory() as work:
        qwen35 = models.write("qwen35", work)
        expected = answers(STOCK, qwen35)
        harness.assert_same("llama-server", expected, answers(FUSED, qwen35))
        harness.assert_sensitive("llama-server", expected, answers(WRONG, qwen35))
