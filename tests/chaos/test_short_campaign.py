import pytest

from tests.chaos.campaign import campaign


@pytest.mark.kafka
@pytest.mark.timeout(900)
async def test_one_fault_of_each_kind_loses_repeats_and_reorders_nothing(tmp_path):
    result = await campaign(tmp_path, 18, seed=1, outage_seconds=12)
    assert len(result.faults) == 18
    assert {name: audit for name, audit in result.audits.items() if not audit.exact} == {}
    assert result.passed, result
