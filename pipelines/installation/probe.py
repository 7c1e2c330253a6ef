"""Run by the server's Python, which may lack everything: prints what stands in the way of a node, a line each.

Its arguments are the names of the packages that are needed, with commas between, and then the pipelines to try.
"""

import sys
from importlib import import_module, metadata


def missing(packages: list[str]) -> list[str]:
    return [name for name in packages if not any(metadata.distributions(name=name))]


def faults(pipelines: list[str]) -> list[str]:
    for module in ("gadgetron", "ksregnet_node", "pipelines.hosts.gadgetron"):
        try:
            host = import_module(module)
        except Exception as error:
            return [f"{module} cannot be imported: {type(error).__name__}: {error}"]
    return [fault for path in pipelines if (fault := host.rehearse(path))]


if __name__ == "__main__":
    absent = missing(sys.argv[1].split(","))
    for line in [f"these packages are missing: {', '.join(absent)}"] if absent else faults(sys.argv[2:]):
        print(" ".join(line.splitlines()))
