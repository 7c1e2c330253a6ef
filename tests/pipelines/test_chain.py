from ksregnet_core.formats.header import header_xml
from ksregnet_core.formats.messages import Header
from pipelines.chain import PIPELINE_2D, Chains
from pipelines.loader import SHIPPED
from tests.support.labelled_scans import header


def test_an_edited_copy_in_the_current_folder_runs_only_when_it_is_named(tmp_path, monkeypatch):
    wide = '<gadget name="gate"><property name="gate_percent" value="50"/></gadget>'
    (tmp_path / PIPELINE_2D).write_text((SHIPPED / PIPELINE_2D).read_text().replace('<gadget name="gate"/>', wide))
    monkeypatch.chdir(tmp_path)
    chains = [Chains(name, {}).choose(Header(header_xml(header()))) for name in (None, PIPELINE_2D)]
    assert [chain.pipeline.values()["gate_percent"] for chain in chains] == [10, 50]
