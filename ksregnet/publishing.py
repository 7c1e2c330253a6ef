"""The flags with which an operator, and never a client's pipeline, has the beam decision published."""

from typing import Annotated

import typer

WHERE = "a port on loopback, or HOST:PORT"
PublishZeroMQ = Annotated[
    str | None, typer.Option(metavar="<address>", help=f"Publish positions and the beam decision on ZeroMQ: {WHERE}.")
]
PublishOpenIGTLink = Annotated[
    str | None, typer.Option(metavar="<address>", help=f"The same as an OpenIGTLink server, usually on 18944: {WHERE}.")
]
