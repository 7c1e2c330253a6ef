import runpy

from ksregnet_core import compiled

SOURCE = """
from ksregnet_core.compiled import loop
@loop("i8(i8)")
def doubled(x):
    return 2 * x
@loop("i8(i8)")
def halved(x):
    return x // 2
"""


def test_a_terminal_is_told_once_of_compiling_and_not_when_the_loops_are_cached(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("os.isatty", lambda _: True)
    (source := tmp_path / "sums.py").write_text(SOURCE)
    told = []
    for _ in range(2):
        monkeypatch.setattr(compiled._Notice, "given", False)
        assert runpy.run_path(source, run_name="__main__")["doubled"](4) == 8
        told.append(capsys.readouterr().err.count("Compiling"))
    assert told == [1, 0]
