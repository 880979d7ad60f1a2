"""Seeded scripts for driver.c."""

import random

from layers import CONTEXT, SPECIAL, TOKENS

SEQUENCES = 6


class Script:
    def __init__(
        self,
        threads=2,
        ubatch=96,
        snapshots=0,
        unified=True,
        embeddings=False,
        observe=(),
        seed=1,
        sequences=SEQUENCES,
    ):
        self.lines = []
        self.random = random.Random(seed)
        self.snapshots = snapshots
        self.running = set()
        # llama.cpp applies a rollback at the sequence's next use, and a copy does not inherit it.
        self.rolled_back = set()
        if observe:
            self.do("observe", f",{','.join(observe)},")
        flags = int(unified), int(embeddings)
        self.do("context", CONTEXT, sequences, ubatch, snapshots, threads, *flags)

    def __str__(self):
        return "\n".join(self.lines) + "\n"

    def do(self, *words):
        self.lines.append(" ".join(map(str, words)))

    def decode(self, counts, wanted=4):
        """One batch with `counts[sequence]` tokens, and logits for the last `wanted` of each."""
        for sequence, count in counts.items():
            for left in range(count, 0, -1):
                token = self.random.randrange(len(SPECIAL), len(TOKENS))
                self.do("add", sequence, token, int(left <= wanted))
        self.do("decode")
        self.running |= counts.keys()
        self.rolled_back -= counts.keys()

    def step(self, *sequences, tokens=1):
        self.decode(dict.fromkeys(sequences, tokens))

    def remove(self, sequence):
        self.do("remove", sequence)
        self.running.discard(sequence)
        self.rolled_back.discard(sequence)

    def copy(self, source, target):
        self.remove(target)
        self.do("copy", source, target)
        self.running.add(target)

    def draft(self, sequences):
        """Decodes drafts of one length, so that they share a ubatch, and rejects some of each."""
        tokens = self.random.randint(2, self.snapshots + 1)
        self.step(*sequences, tokens=tokens)
        for sequence in sequences:
            if rejected := self.random.randrange(tokens):
                self.do("roll_back", sequence, rejected)
                self.rolled_back.add(sequence)


def generation(**context):
    """A prompt of several ubatches, then greedy tokens on a reused graph."""
    script = Script(**context)
    script.decode({0: 200}, wanted=200)
    for _ in range(32):
        script.do("generate", 0)
    script.do("reused")
    return script


def moves(script):
    """Each way in which a batch reads other rows of the cache than it writes."""
    script.step(0, 1, 2, 3, tokens=5)  # all start from one zeroed row
    script.step(1, 0, 3, 2)  # swaps
    script.step(0, 3, 2, 1)  # a cycle, on the same graph
    script.step(1, 0, tokens=2)  # the two rows between them move
    script.step(4, 2, 5, 3, tokens=3)  # fresh ones beside running ones
    script.copy(2, 0)
    script.copy(2, 5)
    script.step(5, 2, 0)  # three read one row, which one of them writes
    script.copy(3, 1)
    script.step(1, 4, tokens=2)  # a copy leaves its source behind
    script.remove(2)
    script.step(3, 2, 0)  # a fresh one in a row that holds an old state
    script.step(*range(SEQUENCES))


def random_action(script):
    choose = script.random
    some = choose.sample(range(SEQUENCES), choose.randint(1, SEQUENCES))
    sources = sorted(script.running - script.rolled_back - {some[0]})
    action = choose.choice(["step", "ragged", "copy", "remove"] + ["draft"] * script.snapshots)
    if action == "ragged":
        script.decode({sequence: choose.choice([1, 2, 3, 7, 20]) for sequence in some})
    elif action == "copy" and sources:
        script.copy(choose.choice(sources), some[0])
    elif action == "remove":
        for sequence in some[:2]:
            script.remove(sequence)
    elif action == "draft":
        script.draft(some)
    else:
        for _ in range(2):  # the second has the same shape and other rows
            script.step(*choose.sample(some, len(some)))


def sequences(**context):
    script = Script(**context)
    moves(script)
    for _ in range(40):
        random_action(script)
    script.step(*range(SEQUENCES))
    script.do("reused")
    return script


def prompts():
    """For a model that keeps no state."""
    script = Script(embeddings=True)
    for tokens in (2, 3, 5, 17, 17, 64, 90):
        script.decode({0: tokens}, wanted=tokens)
    return script


def save_session(path):
    script = Script()
    moves(script)
    script.do("save", path)
    script.do("save_sequence", 3, f"{path}.sequence")
    return script


def resume_session(path):
    script = Script(seed=2)
    script.do("load", path)
    script.step(*range(SEQUENCES))
    script.remove(1)
    script.do("load_sequence", 1, f"{path}.sequence")
    script.step(4, 1, 0, tokens=3)
    return script
