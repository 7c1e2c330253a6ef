"""A Gadgetron node that is running already, and that the server dials: `<connect>`."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from ksregnet_core.errors import InputError
from ksregnet_core.formats.messages import Config, ConfigName
from pipelines.chain import Chain, Sink
from pipelines.hosts.gadgetron import NAME
from pipelines.hosts.server import Server
from pipelines.loader import FIRST, LAST, WHOLE, parse_node
from pipelines.plain_mrd.relays import relayed


class WarmNode(Server):
    """The MRD server, with Gadgetron as its client. Each connection is one node, and may be a part of a chain."""

    node = True

    def _chain(self, config: Config | ConfigName) -> Chain:
        if not isinstance(config, Config):
            raise InputError("this is a node for Gadgetron to dial: a scanner needs `ksregnet serve`")
        pipeline, part = parse_node(config.xml, NAME, self._catalogue.locate)
        if self._out and part != WHOLE:
            raise InputError("a node that keeps run folders (--out) must run the whole chain")
        chain = Chain(self._catalogue.with_defaults(pipeline))
        chain.host_facts["part"] = part
        return relayed(chain, part)

    def _patience_s(self, chain: Chain) -> float:
        """A later node hears nothing during the lead-in, however long that is."""
        return self._idle_s if chain.host_facts["part"] in (WHOLE, FIRST) else math.inf

    @contextmanager
    def _outputs(self, chain: Chain, number: int) -> Iterator[Sink]:
        """Only the end of a chain has decisions to publish."""
        if chain.host_facts["part"] in (WHOLE, LAST):
            with super()._outputs(chain, number) as sink:
                yield sink
        else:
            yield lambda _: None
