"""Commands that read a state and change nothing. They work while another process writes to it."""

import inspect as inspection
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any

import msgspec
import typer

from tiderec.cli.common import (
    AsJson,
    Config,
    State,
    console,
    open_to_read,
    plain,
    print_list,
)
from tiderec.errors import TiderecError
from tiderec.schema.requests import PARAMETERS, parse_request

Command = Callable[..., None]
_ROWS_SHOWN = 20


def with_request_options(names: Iterable[str]) -> Callable[[Command], Command]:
    """Gives a command an option for each of these fields of a request.

    Typer reads a command's options from its signature, so this spells out `**wishes` there.
    """

    def spell_out(command: Command) -> Command:
        signature = inspection.signature(command)
        own = [one for one in signature.parameters.values() if one.kind is not one.VAR_KEYWORD]
        added = [
            own[0].replace(name=name, annotation=_option(name)) for name in names if name not in signature.parameters
        ]
        command.__signature__ = signature.replace(parameters=[*own[:2], *added, *own[2:]])  # type: ignore[attr-defined]
        command.__annotations__ = {one.name: one.annotation for one in own + added}
        return command

    return spell_out


def _option(name: str) -> Any:
    one = PARAMETERS[name]
    flags = ["-k"] if name == "k" else ["--" + name.replace("_", "-"), *(["--item"] if name == "items" else [])]
    option = typer.Option(*flags, metavar=one.placeholder, help=one.help)
    return Annotated[list[str] | None if one.is_repeated else str | None, option]


@with_request_options(PARAMETERS)
def recommend(
    user: Annotated[str | None, typer.Argument(help=PARAMETERS["user"].help)] = None,
    everyone: Annotated[bool, typer.Option("--all", help="Every user's list.")] = False,
    state: State = None,
    config: Config = None,
    as_json: AsJson = False,
    **wishes: Any,
) -> None:
    """Print a list, with reasons."""
    if everyone and user is not None:
        raise TiderecError("name one user or give --all, not both")
    with open_to_read(config, state) as durable:
        request = parse_request({"user": user, **wishes}, durable.engine.clock or 0)
        for answer in durable.answer_all(request) if everyone else [durable.engine.answer(request)]:
            if as_json:
                sys.stdout.buffer.write(msgspec.json.encode(answer) + b"\n")
            else:
                print_list(answer)


def inspect(
    user: Annotated[str | None, typer.Argument(help="Show everything stored about this user.")] = None,
    state: State = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Print what a state holds."""
    with open_to_read(config, state) as durable:
        facts = durable.engine.summary() if user is None else durable.engine.describe(user)
    if as_json:
        sys.stdout.buffer.write(msgspec.json.encode(facts) + b"\n")
    else:
        _print_facts(facts)


def _print_facts(facts: Mapping[str, Any]) -> None:
    from rich.table import Table

    table = Table(box=None, show_header=False, pad_edge=False)
    table.add_column(style="bold")
    table.add_column(overflow="fold")
    for name, value in facts.items():
        if value or value == 0:
            table.add_row(name.replace("_", " "), _spelled(value))
    console().print(table)


def _spelled(value: Any, between: str = "\n") -> str:
    if isinstance(value, Mapping):
        return between.join(
            f"{plain(name)}: {_spelled(part, ', ')}" for name, part in value.items() if part is not None
        )
    if isinstance(value, list | tuple):
        between = between if value and isinstance(value[0], Mapping) else ", "
        cut = [f"({len(value) - _ROWS_SHOWN:,} earlier; see --json)"] if len(value) > _ROWS_SHOWN else []
        return between.join(cut + [_spelled(part, ", ") for part in value[-_ROWS_SHOWN:]])
    return f"{value:,}" if type(value) is int else f"{value:.6g}" if isinstance(value, float) else plain(value)
