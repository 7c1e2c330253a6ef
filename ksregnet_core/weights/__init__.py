"""Trained weights: the shipped ones, and their file format (safetensors, never pickle)."""

from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from ksregnet_core.errors import InputError, quoted
from ksregnet_core.files import replacing

FORMAT = "ksregnet-weights-1"
PARTS = {"dautomap-spynet": ("dautomap-flow", "spynet")}  # a method that joins the networks of others


def shipped(method: str, volumes: bool = False) -> Path:
    """Where the package keeps a method's weights, if it has any. `volumes` asks for a network that is for 3D alone."""
    return Path(__file__).with_name(f"{method}{'-3d' * volumes}.safetensors")


def write(path: Path, method: str, tensors: dict[str, Tensor], **notes: str) -> None:
    flat = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with replacing(path) as partial:
        partial.write_bytes(save(flat, {"format": FORMAT, "method": method, **notes}))


def read(path: Path, method: str) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors and the notes. A method with `PARTS` takes their files too; their shipped weights fill any gap."""
    parts = PARTS.get(method, ())
    if path.is_dir():
        raise InputError(f"{path} is a folder: name the weights file, such as {path / f'{method}.safetensors'}")
    try:
        with safe_open(path, "pt") as file:
            notes, names = file.metadata() or {}, file.keys()
            if notes.get("format") != FORMAT or notes.get("method") not in (method, *parts):
                other = notes.get("method") if notes.get("format") == FORMAT else None
                cause = f": they are for the method {quoted(other)}" if other else f" in format {FORMAT}"
                raise InputError(f"{path} does not hold weights for the {method} method{cause}")
            present = [part for part in parts if shipped(part).exists()]
            rest = {name: tensor for part in present for name, tensor in read(shipped(part), part)[0].items()}
            return rest | {name: file.get_tensor(name) for name in names}, notes
    except SafetensorError as error:
        raise InputError(f"{path} is not a safetensors file: {error}") from error


def load(network: nn.Module, method: str, path: Path | str | None = None, volumes: bool = False) -> None:
    """Fill a method's network from a file, by default the shipped one. `volumes` is as for `shipped`."""
    if path is None and not shipped(method, volumes).exists():
        command = f"ksregnet train DATA --method {method}{' --3d' * volumes} --out FOLDER"
        raise InputError(
            f"no weights are shipped for the {method} method{' in 3D' * volumes}: make them with `{command}`,"
            f" and give FOLDER/{method}.safetensors as the weights"
        )
    path = Path(path or shipped(method, volumes))
    fill(network, method, read(path, method)[0], path)


def fill(network: nn.Module, method: str, tensors: dict[str, Tensor], source: Path | str | None) -> None:
    """Copy the network's own tensors from those that `read` gave for the file `source`."""
    wanted = network.state_dict()
    if {(tensors[name].ndim, tensor.ndim) for name, tensor in wanted.items() if name in tensors} & {(4, 5), (5, 4)}:
        kind, how = ("3D", "with") if max(tensor.ndim for tensor in wanted.values()) == 5 else ("2D", "without")
        raise InputError(
            f"{source} is not for {kind}: make such weights with `ksregnet train --method {method}` {how} --3d"
        )
    if any(name not in tensors or tensors[name].shape != tensor.shape for name, tensor in wanted.items()):
        raise InputError(f"{source} does not fit the {method} method's network")
    network.load_state_dict({name: tensors[name] for name in wanted})
