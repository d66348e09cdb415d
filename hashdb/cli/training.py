"""The options that choose a model to train."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import wraps
from typing import Any

import click

import hashdb
from hashdb.cli.options import POSITIVE

_METHODS = {"ilh": "ILH", "ksh": "KSH", "itq": "ITQ", "pca": "PCAHash", "lsh": "LSH"}


@dataclass(frozen=True)
class ModelOptions:
    bits: int | None
    method: str | None
    seed: int | None
    settings: tuple[str, ...]
    sample: int | None

    @property
    def is_default(self) -> bool:
        return self.method is None and self.seed is None and not self.settings

    def model(self, model_file: str | None, progress: Any) -> Any:
        """The saved model, an estimator to fit, or None for the library's default."""
        if model_file is not None:
            if not self.is_default or self.sample:
                raise click.UsageError(
                    "--model is trained already; leave out the training options."
                )
            return hashdb.Encoder.load(model_file)
        if self.is_default:
            return None
        estimator = getattr(hashdb, _METHODS[self.method or "ilh"])(random_state=self.seed or 0)
        known = estimator.get_params()
        settings = {"n_bits": self.bits or known["n_bits"]} | dict(map(_setting, self.settings))
        if unknown := settings.keys() - known.keys():
            names = ", ".join(sorted(known.keys() - {"progress", "warm_start"}))
            raise click.UsageError(f"--set takes {names}; got {min(unknown)!r}.")
        return estimator.set_params(
            **settings, **{"progress": progress} if "progress" in known else {}
        )


def training_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command these options, gathered in its argument `training`."""

    @click.option(
        "--bits", type=click.IntRange(1, 4096), metavar="N", help="The code length.  [default: 64]"
    )
    @click.option("--method", type=click.Choice(list(_METHODS)), help="The model.  [default: ilh]")
    @click.option(
        "--set",
        "settings",
        metavar="NAME=VALUE",
        multiple=True,
        help="A parameter of the model, such as label_share=1. Repeatable.",
    )
    @click.option("--seed", type=click.IntRange(min=0), metavar="N", help="[default: 0]")
    @click.option(
        "--sample", type=POSITIVE, metavar="N", help="Rows to train on.  [default: up to 100,000]"
    )
    @wraps(command)
    def gathered(**given: Any) -> None:
        chosen = {name: given.pop(name) for name in ModelOptions.__dataclass_fields__}
        command(training=ModelOptions(**chosen), **given)

    return gathered


def describe(model: Any) -> str:
    """The model of `stats()` in words."""
    if not model:
        return "none; the codes were made elsewhere"
    how = f"on {model['classes']:,} classes" if model["classes"] else "on pairs"
    trained = how if model["supervised"] else "without labels"
    return f"{model['name']} for vectors of {model['n_features']:,} numbers, trained {trained}"


def _setting(text: str) -> tuple[str, Any]:
    name, sign, value = text.partition("=")
    if not sign:
        raise click.UsageError(f"--set takes NAME=VALUE, got {text!r}.")
    with suppress(ValueError):
        return name, json.loads(value)
    return name, value
