"""The settings as a person meets them: command-line flags, and a table for the docs (`python -m ksregnet.flags`)."""

import inspect
from collections.abc import Callable, Iterable
from functools import partial
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from ksregnet_core.settings import GROUPS, Settings

BOUNDS = {"ge": "from", "gt": "over", "le": "to"}
Command = Callable[..., None]
Groups = Iterable[type[Settings]]

# What several commands take, besides the settings
Source = Annotated[str, typer.Argument(help="An MRD file, or a live scanner such as tcp://127.0.0.1:5555.")]
Group = Annotated[str | None, typer.Option(help="The HDF5 group to read, if a file holds several scans.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
View = Annotated[bool, typer.Option("--view", help="Serve a live page on loopback, and print its address.")]
WHERE = "a port on loopback, or HOST:PORT"
PublishZeroMQ = Annotated[
    str | None, typer.Option(metavar="<address>", help=f"Publish positions and the beam decision on ZeroMQ: {WHERE}.")
]
PublishOpenIGTLink = Annotated[
    str | None, typer.Option(metavar="<address>", help=f"The same as an OpenIGTLink server, usually on 18944: {WHERE}.")
]


def _with_flags(command: Command, groups: Groups) -> Command:
    signature = inspect.signature(command)
    own = [parameter for parameter in signature.parameters.values() if parameter.kind != parameter.VAR_KEYWORD]
    flags = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=_option(field))
        for name, field in _fields(groups).items()
        if name not in signature.parameters  # the command has a flag of that name already
    ]
    command.__signature__ = signature.replace(parameters=own + flags)  # type: ignore[attr-defined]
    command.__annotations__ |= {flag.name: flag.annotation for flag in flags}
    return command


def with_groups(*groups: type[Settings]) -> Callable[[Command], Command]:
    """Give a command that takes `**settings` a flag for each setting. A flag that is left out arrives as None."""
    return partial(_with_flags, groups=groups)


def given(settings: dict[str, Any]) -> dict[str, Any]:
    """The flags that were not left out."""
    return {name: value for name, value in settings.items() if value is not None}


def table(groups: Groups = GROUPS) -> str:
    """The settings of these groups, in Markdown."""
    rows = [f"| `{name}` | {_values(field)} | {_meaning(field)} |" for name, field in _fields(groups).items()]
    return "\n".join(["| Setting | Values | Meaning |", "|---|---|---|", *rows])


def _fields(groups: Groups) -> dict[str, FieldInfo]:
    return {name: field for group in groups for name, field in group.model_fields.items()}


def _option(field: FieldInfo) -> Any:
    """Values stay text here, so that a flag and an XML property are checked by the same declaration."""
    if field.annotation is bool:
        return Annotated[bool | None, typer.Option(help=_meaning(field))]
    return Annotated[str | None, typer.Option(help=_meaning(field), metavar=f"<{_values(field)}>")]


def _meaning(field: FieldInfo) -> str:
    default = "" if field.default in (None, ()) else f" Default: {str(field.default).lower()}."
    return f"{field.description}{default}"


def _values(field: FieldInfo) -> str:
    if get_origin(field.annotation) is tuple:
        return field.title or "names"
    kind: Any = field.annotation
    if get_origin(kind) is not Literal:  # it may be one that admits None
        kind = next(iter(get_args(kind)), kind)
    if get_origin(kind) is Literal:
        return ", ".join(get_args(kind))
    bounds = [
        f"{word} {getattr(rule, key):g}"
        for rule in field.metadata
        for key, word in BOUNDS.items()
        if hasattr(rule, key)
    ]
    return " ".join(bounds).removeprefix("from ") or {"bool": "true, false", "Path": "file"}.get(kind.__name__, "name")


if __name__ == "__main__":
    print(table())
