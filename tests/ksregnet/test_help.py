import json
import subprocess
import sys

from ksregnet.cli import COMMANDS

LIGHT = {
    *("ksregnet", "ksregnet_core", "pipelines", "gadgets", "simulators"),
    *("typer", "click", "shellingham", "annotated_doc"),
    *("pydantic", "pydantic_core", "annotated_types", "typing_extensions", "typing_inspection"),
}
EVERY_HELP = """
import json, sys
before = set(sys.modules)
from ksregnet.cli import COMMANDS, app
for words in ([], *([name] for name in COMMANDS)):
    app([*words, "--help"], "ksregnet", standalone_mode=False)
print(json.dumps([name.partition(".")[0] for name in set(sys.modules) - before]))
"""


def test_help_loads_no_heavy_library_whatever_commands_there_are():
    """That is what keeps it quick: a command imports the rest inside its function."""
    output = subprocess.run([sys.executable, "-c", EVERY_HELP], capture_output=True, text=True, check=True).stdout
    assert output.count("Usage: ksregnet") == 1 + len(COMMANDS)
    loaded = {name for name in json.loads(output.splitlines()[-1]) if not name.startswith("_")}
    assert loaded - sys.stdlib_module_names - LIGHT == set()
