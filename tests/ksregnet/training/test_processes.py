"""Run as a script under `torchrun`, this file is the command line, and keeps what each process saw and learned."""

import os
import subprocess
import sys
from pathlib import Path

import torch

from ksregnet.cli import app
from ksregnet.training.paper import course
from ksregnet_core import weights


def test_two_processes_see_different_data_and_end_with_the_same_weights(tmp_path):
    from tests.support.sliding_cines import write_pairs

    launch = "--nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"
    train = f"train {write_pairs(tmp_path / 'pairs.npz')} --method paper --steps 3 --slices 1 --device cpu --out run"
    command = [sys.executable, "-m", "torch.distributed.run", *launch.split(), __file__, *train.split()]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | loopback, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Wrote") == 1 and not (tmp_path / "1" / "run").exists()

    first, second = (torch.load(tmp_path / rank / "kept.pt") for rank in "01")
    assert not torch.equal(first["prior"], second["prior"]) and not torch.equal(first["own"], second["own"])
    assert torch.allclose(first["applied"], (first["own"] + second["own"]) / 2)
    written = weights.read(tmp_path / "0" / "run" / "paper.safetensors", "paper")[0]
    assert written["velocity.bias"].any()
    for name, tensor in written.items():
        assert torch.equal(tensor, first["weights"][name]) and torch.equal(tensor, second["weights"][name])


class Watched(course.PaperCourse):
    def learn_from(self, views, *rest):
        lesson = super().learn_from(views, *rest)
        self.kept = {"prior": views.prior, "own": lesson.gradients[-2]}
        return lesson

    def update(self, gradients, done):
        super().update(gradients, done)
        torch.save(self.kept | {"applied": gradients[-2], "weights": self.network.state_dict()}, "kept.pt")


if __name__ == "__main__":
    Path(os.environ["RANK"]).mkdir()
    os.chdir(os.environ["RANK"])  # as on two machines, each has folders of its own
    course.MATRICES, course.SPOKES, course.PaperCourse = (32,), (5,), Watched
    app()
