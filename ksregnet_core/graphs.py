"""CUDA graphs: a step of hundreds of small kernels, launched as one."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

Result = TypeVar("Result")
MOST_GRAPHS = 16


class Replayed(Generic[Result]):
    """A function of (nested tuples of) tensors, recorded once for each set of shapes and replayed from then on.

    It must not read values back to the host. On a CPU it is simply called.
    """

    def __init__(self, function: Callable[..., Result]) -> None:
        self._function = function
        self._graphs: dict[tuple[torch.Size, ...], tuple[torch.cuda.CUDAGraph, list[Tensor], Result]] = {}

    def __call__(self, *arguments: Any) -> Result:
        given = tree_leaves(arguments)
        key = tuple(tensor.shape for tensor in given)
        if not given[0].is_cuda or (key not in self._graphs and len(self._graphs) == MOST_GRAPHS):
            return self._function(*arguments)
        if key not in self._graphs:
            self._graphs[key] = self._record(tree_map(torch.clone, arguments))
        graph, inputs, outputs = self._graphs[key]
        torch._foreach_copy_(inputs, given)
        graph.replay()
        return tree_map(torch.clone, outputs)

    def _record(self, arguments: tuple[Any, ...]) -> tuple[torch.cuda.CUDAGraph, list[Tensor], Result]:
        rehearsal, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        rehearsal.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(rehearsal):  # lets libraries choose kernels and fill their caches
            self._function(*arguments)
        torch.cuda.current_stream().wait_stream(rehearsal)
        with torch.cuda.graph(graph, stream=rehearsal, capture_error_mode="thread_local"):
            outputs = self._function(*arguments)
        return graph, tree_leaves(arguments), outputs
