"""make-model's small mixture of experts, which meson builds. Its weights are random."""

import json

from support.program import BUILD, runmodel

SMALL_MODEL = BUILD / "tests" / "small-moe.gguf"


def small_config(**settings):
    """The text of a placement file."""
    defaults = {"model": SMALL_MODEL, "context": 128, "default_device": "cpu"}
    return json.dumps({**defaults, "devices": {"cpu": {"threads": 2}}, **settings}, default=str)


def raw_answer(prompt, tokens):
    """runmodel's greedy continuation, with its closing newline."""
    arguments = ["--raw", "-p", prompt, "-n", tokens, "--temp", 0, "--set", "default_device=cpu"]
    return runmodel("--model", SMALL_MODEL, *arguments).stdout
