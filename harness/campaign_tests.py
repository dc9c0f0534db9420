"""The test that `fusecheck run` hands to pytest."""

from fusecheck.plugin import CampaignShard


def test_campaign(campaign_shard: CampaignShard) -> None:
    campaign_shard.run()
