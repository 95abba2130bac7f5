"""The Click options that the commands of several packages share."""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

Command = Callable[..., Any]
PATH = click.Path(path_type=Path)
COUNT = click.IntRange(min=1)

seed_option = click.option("--seed", default=0, show_default=True, help="Seeds all randomness.")


def output_option(help: str, **settings: Any) -> Callable[[Command], Command]:
    settings.setdefault("required", True)
    return click.option("-o", "--output", type=PATH, help=help, **settings)


def stacked(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Several options as one decorator."""
    return lambda command: functools.reduce(lambda f, add: add(f), reversed(options), command)


def parse_pairs(context: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> Any:
    for pair in pairs:
        if "=" not in pair:
            raise click.BadParameter(f"{pair!r} is not of the form key=value.")
    return dict(pair.split("=", 1) for pair in pairs)


def plugin_options(help: str, *names: str) -> Callable[[Command], Command]:
    """`-O key=value` as the dictionary `options`, or the same under other names."""
    names = names or ("-O", "--option", "options")
    return click.option(*names, multiple=True, metavar="KEY=VALUE", callback=parse_pairs, help=help)


def pair_options(*probes: str) -> Callable[[Command], Command]:
    """The options that shape the stores of these two-topic probes."""
    options = [
        click.option("--pairs", type=PATH, help="Your own table of topics: first, second."),
        click.option(
            "--form",
            type=click.Choice(["auto", "unnamed", "named"]),
            default="auto",
            help="auto is the post's unnamed form, unless the model mostly fails it.",
        ),
        click.option("--keep-all", is_flag=True, help="Also use pairs that the model failed."),
        click.option("--limit", type=COUNT, help="Use only the first N usable pairs."),
    ]
    if set(probes) - {"steer"}:
        help = "Between a curve's points.  [default: 1, and 2 for breaks]"
        options += [click.option("--step", type=COUNT, help=help)]
    if set(probes) & {"tokens", "breaks"}:
        options += [click.option("--window", type=COUNT, default=10, help="Tokens on each side.")]
    if "steer" in probes:
        strengths: Any = {"type": float, "multiple": True, "default": (0, 0.5, 1, 2)}
        options += [click.option("--strength", "strengths", help="1 is a swap.", **strengths)]
    return stacked(*options)


def _bundle(
    name: str, build: Callable[..., Any], options: dict[str, Callable[[Command], Command]]
) -> Callable[[Command], Command]:
    """Options that reach the command as one object, the argument `name`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(**given: Any) -> Any:
            bundle = build(**{key: given.pop(key) for key in options})
            return command(**given, **{name: bundle})

        return stacked(*options.values())(wrapper)

    return decorate


def model_options(*, required: bool = True) -> Callable[[Command], Command]:
    """The argument `model`: a `ModelSpec`, whose name is empty if `-m` is optional and absent."""

    def build(model: str | None, **settings: Any) -> Any:
        from psc_core.models import ModelSpec

        return ModelSpec(name=model or "", **settings)

    option = functools.partial(click.option, show_default=True)
    where = (
        "A hub name or a folder." if required else "Where the store's model is, if it has moved."
    )
    dtypes = click.Choice(["auto", "float32", "bfloat16", "float16"])
    return _bundle(
        "model",
        build,
        {
            "model": option("-m", "--model", required=required, help=where),
            "revision": option("--revision", help="A branch, tag or commit on the hub."),
            "dtype": option("--dtype", type=dtypes, default="auto", help="The model's precision."),
            "device": option(
                "--device", default="auto", help="cpu, mps, cuda:0, or auto for all the GPUs."
            ),
            "max_memory": option(
                "--max-memory", help="Such as 0=20GiB,cpu=60GiB. The rest is offloaded to disk."
            ),
            "batch_size": option("--batch-size", type=COUNT, help="The most rows in a batch."),
            "remote": option("--remote", is_flag=True, help="Run the model on NDIF."),
            "remote_timeout": option(
                "--remote-timeout", default=1800.0, help="Seconds allowed for a remote request."
            ),
            "backend": option("--backend", default="nnsight", help="The plugin that runs it."),
        },
    )


def _workers(shard: str, **settings: Any) -> Any:
    from psc_core.parts import Workers

    match = re.fullmatch(r"(\d+)/(\d+)", shard)
    if not match:
        raise click.BadParameter(f"{shard!r} is not of the form I/N.", param_hint="--shard")
    return Workers(shard=(int(match[1]), int(match[2])), **settings)


worker_options = _bundle(
    "workers",
    _workers,
    {
        "shard": click.option(
            "--shard", default="0/1", metavar="I/N", help="Do only the Ith of N shares of the work."
        ),
        "ray": click.option("--ray", metavar="ADDRESS", help="Do the work on this Ray cluster."),
        "ray_gpus": click.option("--ray-gpus", default=1.0, help="GPUs for each Ray worker."),
        "part_size": click.option("--part-size", type=COUNT, help="Rows that are saved together."),
    },
)
"""The argument `workers`: a `Workers`."""
