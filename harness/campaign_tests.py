"""The campaign's test, for `pytest -p fusecheck.plugin --pyargs fusecheck.campaign_tests`."""

from fusecheck.plugin import CampaignShard


def test_campaign(campaign_shard: CampaignShard) -> None:
    campaign_shard.run()
