"""`python -m gdnkit transformers serve`, on loopback."""

import json
import os
import socket
import subprocess
import sys
import urllib.request

import pytest
import tokenizers
import transformers

from models import seeded_model


@pytest.mark.slow
def test_the_server_answers_from_the_fused_layer(tmp_path):
    model, tokenizer = seeded_model("qwen3_5"), letters()
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    tokens = tokenizer("hello", return_tensors="pt").input_ids
    expected = tokenizer.decode(model.generate(tokens, max_new_tokens=8)[0, tokens.shape[1] :])

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "gdnkit", "transformers", "serve", tmp_path]
    command += ["--host", "127.0.0.1", "--port", str(port), "--log-level", "info"]
    question = {"model": str(tmp_path), "messages": [{"role": "user", "content": "hello"}]}
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/v1/chat/completions",
        json.dumps(question | {"max_tokens": 8, "temperature": 0}).encode(),
        {"Content-Type": "application/json"},
    )
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    with subprocess.Popen(command, env=offline, stderr=subprocess.PIPE, text=True) as server:
        try:
            log = ""
            for line in server.stderr:
                log += line
                if "running on" in line:
                    break
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            reply = json.load(direct.open(request, timeout=120))
        finally:
            server.kill()
        log += server.stderr.read()
    assert reply["choices"][0]["message"]["content"].removeprefix("hello") == expected
    assert "gdnkit: switched" in log
    assert "original layers" not in log and "reference PyTorch implementation" not in log


def letters():
    vocabulary = {chr(ord("!") + token): token for token in range(94)} | {"é": 94, "ü": 95}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.decoder = tokenizers.decoders.Fuse()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, chat_template="{{ messages[0].content }}"
    )
